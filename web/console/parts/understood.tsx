// A filter that was passed over would widen a list and its actions, so an address that has one shows neither.

import type { ReactNode } from "react";
import { Link } from "react-aria-components";
import { chosen, linkTo, useParameters, type View } from "../address.ts";
import { Notice, Page } from "./layout.tsx";

/** What is wrong with a parameter's value, if anything is. */
export type Check = (value: string) => string | undefined;

export const anyText: Check = () => undefined;
export const someText: Check = (value) => (value === "" ? "It is empty." : undefined);

export function oneOf(table: object): Check {
  return (value) => (chosen(table, value) === undefined ? `Give one of: ${Object.keys(table).join(", ")}.` : undefined);
}

interface UnderstoodProps {
  view: View;
  title: string;
  /** For every parameter that the view has. */
  checks: Record<string, Check>;
  children: ReactNode;
}

export function Understood({ view, title, checks, children }: UnderstoodProps): ReactNode {
  const parameters = useParameters();
  const faults = Object.entries(parameters).flatMap(([name, value = ""]) => {
    const cause = chosen(checks, name) ? checks[name]?.(value) : `The filters are: ${Object.keys(checks).join(", ")}.`;
    return cause === undefined ? [] : { name, value, cause };
  });
  if (faults.length === 0) return children;
  return (
    <Page title={title}>
      {faults.map(({ name, value, cause }) => (
        <Notice key={name} tone="bad" role="alert">
          <p>
            The filter <code>{`${name}=${value}`}</code> is not understood. {cause}
          </p>
          <Link href={linkTo(view, { ...parameters, [name]: undefined })}>Remove this filter</Link>
        </Notice>
      ))}
    </Page>
  );
}
