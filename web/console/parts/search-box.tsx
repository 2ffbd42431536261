// The search of a list, which is the parameter `q`.

import { Search } from "lucide-react";
import { type ReactNode, useEffect, useRef } from "react";
import { Input, SearchField } from "react-aria-components";
import { setParameters, useParameters } from "../address.ts";
import { inMemory, useStored } from "../stored.ts";

/** What has been typed, until it is in the address. */
const pending = inMemory<string>();

/** Does not wait for the typing to pause. */
export function applySearch(): void {
  const typed = pending.get();
  if (typed !== undefined) setParameters({ q: typed || undefined }, { replace: true });
  pending.set(undefined);
}

/** The key "/" leads to it. */
export function SearchBox({ label }: { label: string }): ReactNode {
  const { q = "" } = useParameters();
  const typed = useStored(pending);
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    if (typed === undefined) return undefined;
    const timer = setTimeout(applySearch, 200);
    return () => clearTimeout(timer);
  }, [typed]);
  useEffect(() => () => pending.set(undefined), []);
  useEffect(() => {
    const listen = (event: KeyboardEvent): void => {
      if (event.key !== "/" || (event.target as Element).closest("input, textarea, [role=dialog]")) return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener("keydown", listen);
    return () => removeEventListener("keydown", listen);
  }, []);
  return (
    <SearchField className="search" aria-label={label} value={typed ?? q} onChange={pending.set}>
      <Search />
      <Input ref={input} className="input" placeholder={label} maxLength={128} />
      <kbd aria-hidden>/</kbd>
    </SearchField>
  );
}
