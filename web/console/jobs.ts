// Actions on many things. Each is counted first, and the count fixes what it will touch: by a time that nothing may have
// changed since, or by ids. So what comes later is left alone, and a call whose answer was lost can be made again.

import type { MessageInitShape } from "@bufbuild/protobuf";
import {
  type ActionBatch,
  type GroupFailuresResponse_Cause as Cause,
  type RunFilterSchema,
  RunStatus,
  type ScheduleFilterSchema,
} from "tenure/client";
import { operator } from "./api.ts";

type Plain<Init> = Exclude<Init, { $typeName: string }>;
export type RunFilter = Plain<MessageInitShape<typeof RunFilterSchema>>;
export type ScheduleFilter = Plain<MessageInitShape<typeof ScheduleFilterSchema>>;

export interface Answers {
  note: string;
  catchUp: boolean;
  skipOverdue: boolean;
  /** The same in every call of a job, which makes it one entry of the action log. */
  actionId: string;
}

/** One batch. Call it again with the token that it gives, until that is empty. */
type Step = (answers: Answers, pageToken: string) => Promise<Partial<ActionBatch> | undefined>;

export interface Job {
  parts: { kind?: string; matched: number; step: Step; causes?: Cause[] }[];
  /** True if more match than one job takes. */
  isCut?: boolean;
}

type Call<Filter> = (
  request: { filter: Filter; countOnly?: boolean; pageToken?: string } & Partial<Answers>,
) => Promise<{ batch?: ActionBatch }>;

async function counted<Filter extends { kind?: string }>(
  call: Call<Filter>,
  filters: readonly Filter[],
  causesOf?: (filter: Filter) => Promise<Cause[]>,
): Promise<Job> {
  const { time: until } = await operator.getOperator({});
  const parts = filters.map(async (given) => {
    const filter = { ...given, until };
    const { batch } = await call({ filter, countOnly: true });
    const step: Step = async (answers, pageToken) => (await call({ ...answers, filter, pageToken })).batch;
    const matched = batch?.matched ?? 0;
    return { kind: filter.kind, matched, step, causes: matched > 0 ? await causesOf?.(filter) : undefined };
  });
  return { parts: (await Promise.all(parts)).filter(({ matched }) => matched > 0) };
}

export const countRetry = (filters: RunFilter[]): Promise<Job> =>
  counted(operator.retryRuns, filters, async (filter) => (await operator.groupFailures({ filter })).causes);
export const countPause = (filters: ScheduleFilter[]): Promise<Job> => counted(operator.pauseSchedules, filters);
export const countResume = (filters: ScheduleFilter[]): Promise<Job> => counted(operator.resumeSchedules, filters);

/** An action must name a kind or a workspace, so a search that names neither is acted on kind by kind. */
export function byKind<Filter extends RunFilter | ScheduleFilter>(filter: Filter, kinds: readonly string[]): Filter[] {
  return filter.kind || filter.workspaceId ? [filter] : [...new Set(kinds)].map((kind) => ({ ...filter, kind }));
}

function chunks<Item>(items: readonly Item[], size: number): Item[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, index) =>
    items.slice(index * size, (index + 1) * size),
  );
}

export function byRunIds(runs: readonly { id: string; kind: string }[], statuses: RunStatus[]): RunFilter[] {
  return [...Map.groupBy(runs, ({ kind }) => kind)].flatMap(([kind, ofKind]) =>
    chunks(ofKind, 1000).map((some) => ({ kind, statuses, runIds: some.map(({ id }) => id) })),
  );
}

const mostCancelled = 10_000;

/** By ids, because cancelling a run can let an overdue occurrence take its place, and no time tells the two apart. */
export async function countCancel(filters: RunFilter[], statuses: RunStatus[] = [RunStatus.QUEUED]): Promise<Job> {
  const runs = new Map<string, { id: string; kind: string }>();
  let pageToken = "";
  for (const filter of filters) {
    do {
      const page = await operator.searchRuns({ filter: { ...filter, statuses }, pageSize: 200, pageToken });
      for (const run of page.runs) runs.set(run.id, run);
      pageToken = page.nextPageToken;
    } while (pageToken !== "" && runs.size < mostCancelled);
    if (pageToken !== "") break;
  }
  const parts = byRunIds([...runs.values()], statuses).map((filter) => {
    const step: Step = async ({ note, actionId }, token) =>
      (await operator.cancelRuns({ filter, note, actionId, pageToken: token })).batch;
    return { kind: filter.kind, matched: filter.runIds?.length ?? 0, step };
  });
  return { parts, isCut: pageToken !== "" };
}

/** Those with these sequences, or else all that there are now. */
export async function countDeadLetters(
  call: typeof operator.dropDeadLetters | typeof operator.redriveDeadLetters,
  sequences: bigint[],
): Promise<Job> {
  const part = (matched: number, choice: { sequences?: bigint[]; throughSequence?: bigint }): Job["parts"][number] => ({
    matched,
    async step({ note, actionId }) {
      const { changed, more } = await call({ choice, note, actionId });
      return { changed, left: [], nextPageToken: more ? "more" : "" };
    },
  });
  if (sequences.length > 0)
    return { parts: chunks(sequences, 200).map((some) => part(some.length, { sequences: some })) };
  const { total, lastSequence } = await operator.listDeadLetters({ pageSize: 1 });
  return { parts: total > 0 ? [part(total, { throughSequence: lastSequence })] : [] };
}
