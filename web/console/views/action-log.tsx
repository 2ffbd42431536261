import { useInfiniteQuery } from "@connectrpc/connect-query";
import { History } from "lucide-react";
import type { ReactNode } from "react";
import type { ListOperatorActionsResponse_Action as Action } from "tenure/client";
import { rpc } from "../api.ts";
import { Empty, Lines, Page } from "../parts/layout.tsx";
import { type ColumnOf, List, paging } from "../parts/list.tsx";
import { msOf, TimeAndAgo } from "../time.tsx";
import { count } from "../words.ts";

/** Each action, and what it counts. One on runs or schedules is recorded as it begins, and may have been stopped. */
const actions: Record<string, [verb: string, noun?: string]> = {
  hold: ["Held"],
  release: ["Released"],
  rename: ["Renamed"],
  retry: ["Asked to retry", "run"],
  cancel: ["Asked to cancel", "run"],
  pause: ["Asked to pause", "schedule"],
  resume: ["Asked to resume", "schedule"],
  catch_up: ["Asked to catch up", "schedule"],
  redrive: ["Redrove", "dead letter"],
  drop: ["Dropped", "dead letter"],
};

function headline({ action, subject, matched }: Action): string {
  const [verb, noun] = actions[action] ?? [action];
  return `${verb} ${noun ? count(matched, noun) : subject}`;
}

/** The parts of an action's filter that say what it was about. */
function scopeOf({ subject }: Action): string {
  if (!subject.startsWith("{")) return "";
  const { kind, workspaceId, scheduleId, cause, text, catchUp } = JSON.parse(subject) as Record<
    string,
    string | undefined
  >;
  return [kind, workspaceId, scheduleId, cause, text && `“${text}”`, catchUp && "with catch-up"]
    .filter(Boolean)
    .join(" · ");
}

const columns: ColumnOf<Action>[] = [
  { title: "Action", sort: "main", cell: (action) => <Lines first={headline(action)} second={scopeOf(action)} /> },
  { title: "Who and why", sort: "wide", cell: ({ actor, note }) => <Lines first={actor} second={note} /> },
  { title: "When", sort: "time", cell: ({ time }) => <TimeAndAgo at={time} /> },
];

export function ActionLog(): ReactNode {
  const query = useInfiniteQuery(rpc.listOperatorActions, { pageToken: "" }, paging);
  return (
    <Page
      title="Action log"
      summary="What operators have done, here or with the command. What was done to just one schedule is in its timeline."
    >
      <List
        label="Actions"
        noun="action"
        order="latest first"
        {...{ query, columns }}
        itemsOf={(page) => page.actions}
        keyOf={(each) => JSON.stringify([msOf(each.time), each.action, each.subject, each.actor])}
        empty={<Empty icon={History} title="Nobody has done anything yet" />}
      />
    </Page>
  );
}
