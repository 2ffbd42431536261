// Tables, and lists that come a page at a time.

import type { ConnectError } from "@connectrpc/connect";
import type { InfiniteData, UseInfiniteQueryResult } from "@tanstack/react-query";
import { LoaderCircle } from "lucide-react";
import { type ReactNode, useEffect, useState } from "react";
import { Button, Cell, Column, Row, type Selection, Table, TableBody, TableHeader } from "react-aria-components";
import { refreshMs } from "../api.ts";
import { count } from "../words.ts";
import { Tick } from "./controls.tsx";
import { Pending, Stale } from "./layout.tsx";

export interface ColumnOf<Item> {
  title: string;
  /** `main` names the row. On a phone a `wide` cell has a line to itself, and a `minor` one is left out. */
  sort?: "main" | "wide" | "number" | "minor" | "time" | "state" | "end";
  cell(item: Item): ReactNode;
}

interface GridProps<Item> {
  label: string;
  items: readonly Item[];
  columns: readonly ColumnOf<Item>[];
  keyOf(item: Item): string;
  linkOf?(item: Item): string;
  selected?: ReadonlySet<string>;
  onSelect?(keys: Set<string>): void;
}

export function Grid<Item>({ label, items, columns, keyOf, linkOf, selected, onSelect }: GridProps<Item>): ReactNode {
  // "All" means the rows that are there now, and never those that a refresh brings.
  const select = (keys: Selection): void =>
    onSelect?.(new Set(keys === "all" ? items.map(keyOf) : (keys as Set<string>)));
  return (
    <Table
      className="grid"
      aria-label={label}
      selectionMode={onSelect ? "multiple" : "none"}
      selectedKeys={selected}
      onSelectionChange={select}
    >
      <TableHeader>
        {onSelect && (
          <Column className="select">
            <Tick slot="selection" />
          </Column>
        )}
        {columns.map(({ title, sort }) => (
          <Column key={title} className={sort} isRowHeader={sort === "main"}>
            {sort === "end" ? <span className="unseen">{title}</span> : title}
          </Column>
        ))}
      </TableHeader>
      <TableBody>
        {items.map((item) => (
          <Row key={keyOf(item)} id={keyOf(item)} href={linkOf?.(item)}>
            {onSelect && (
              <Cell className="select">
                <Tick slot="selection" />
              </Cell>
            )}
            {columns.map(({ title, sort, cell }) => (
              <Cell key={title} className={sort} data-title={title}>
                {cell(item)}
              </Cell>
            ))}
          </Row>
        ))}
      </TableBody>
    </Table>
  );
}

interface Paged {
  nextPageToken: string;
}

/** For `useInfiniteQuery`. A refresh reads every page again, so a list of many pages is refreshed less often. */
export const paging = {
  pageParamKey: "pageToken",
  getNextPageParam: (page: Paged) => page.nextPageToken || undefined,
  refetchInterval: ({ state }: { state: { data?: { pages: unknown[] } } }) =>
    refreshMs * (state.data?.pages.length ?? 1),
} as const;

export type Pages<Page> = UseInfiniteQueryResult<InfiniteData<Page>, ConnectError>;

/** A page of a search examines 20,000 rows, so this many cover a million. */
const pagesAtAGo = 55;

/** The foot of a list. A search's pages may be short or empty, so it reads on until it has `wanted` more rows. */
export function More({
  query,
  found,
  wanted = 25,
}: {
  query: Pages<unknown>;
  found: number;
  wanted?: number;
}): ReactNode {
  const { hasNextPage, isFetching, isError, fetchNextPage, data } = query;
  const pages = data?.pages.length ?? 0;
  const [goal, setGoal] = useState({ found: wanted, pages: pagesAtAGo });
  const isSearching = hasNextPage && !isError && found < goal.found && pages < goal.pages;
  useEffect(() => {
    if (isSearching && !isFetching) void fetchNextPage();
  }, [isSearching, isFetching, pages, fetchNextPage]);
  if (!hasNextPage) return null;
  return (
    <div className="more">
      <Button
        className="button"
        isPending={isSearching}
        onPress={() => setGoal({ found: found + wanted, pages: pages + pagesAtAGo })}
      >
        {isSearching && <LoaderCircle className="spin" />}
        {isSearching ? "Searching…" : found < goal.found ? "Search further" : "Show more"}
      </Button>
    </div>
  );
}

interface ListProps<Page, Item> extends Omit<GridProps<Item>, "items" | "selected" | "onSelect"> {
  query: Pages<Page>;
  itemsOf(page: Page): readonly Item[];
  noun: string;
  empty: ReactNode;
  /** Said beside the count. */
  order?: string;
  wanted?: number;
  /** Buttons for the selected items or, if there are none, for all that match. Without it, nothing can be selected. */
  actions?(selected: Item[], shown: Item[]): ReactNode;
}

/** Give it a `key` that changes with its filter, so that a selection does not outlive the search that it was made in. */
export function List<Page, Item>({
  query,
  itemsOf,
  noun,
  empty,
  order,
  wanted,
  actions,
  ...grid
}: ListProps<Page, Item>): ReactNode {
  const [keys, setKeys] = useState(new Set<string>());
  // A row that moves while the pages are read may be on two of them.
  const items = [...new Map(query.data?.pages.flatMap(itemsOf).map((item) => [grid.keyOf(item), item])).values()];
  const selected = items.filter((item) => keys.has(grid.keyOf(item)));
  const shown = query.hasNextPage ? `First ${count(items.length, noun)}` : count(items.length, noun);
  return (
    <div className="card list">
      {query.data === undefined ? <Pending query={query} rows={6} /> : <Stale query={query} />}
      {query.data && items.length === 0 && !query.hasNextPage && empty}
      {items.length > 0 && (
        <>
          <div className="card-head" data-selecting={selected.length > 0 || undefined}>
            <p role="status">
              <strong>{selected.length > 0 ? `${count(selected.length, noun)} selected` : shown}</strong>
              {selected.length === 0 && order && <span className="faint">{order}</span>}
            </p>
            <div className="buttons">{actions?.(selected, items)}</div>
          </div>
          <Grid {...grid} items={items} selected={new Set(selected.map(grid.keyOf))} onSelect={actions && setKeys} />
        </>
      )}
      <More query={query} found={items.length} wanted={wanted} />
    </div>
  );
}
