import { useInfiniteQuery } from "@connectrpc/connect-query";
import { MailCheck, Send, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import type { ListDeadLettersResponse_DeadLetter as DeadLetter } from "tenure/client";
import { linkToRun } from "../address.ts";
import { operator, rpc, useViewer } from "../api.ts";
import { countDeadLetters } from "../jobs.ts";
import { Action } from "../parts/dialog.tsx";
import { JobDialog } from "../parts/job-dialog.tsx";
import { Empty, Lines, Page } from "../parts/layout.tsx";
import { type ColumnOf, List, paging } from "../parts/list.tsx";
import { scopeOfSelection } from "../parts/scope.tsx";
import { TimeAndAgo } from "../time.tsx";
import { count, number } from "../words.ts";

const columns: ColumnOf<DeadLetter>[] = [
  {
    title: "Letter",
    sort: "main",
    cell: ({ kind, sequence, bytes }) => <Lines first={kind} second={`No. ${sequence} · ${count(bytes, "byte")}`} />,
  },
  { title: "Cause", sort: "wide", cell: ({ cause }) => <Lines first={cause} /> },
  {
    title: "Run",
    sort: "time",
    cell: ({ workspaceId, runId }) =>
      runId ? (
        <Lines first={workspaceId} link={linkToRun(workspaceId, runId)} />
      ) : (
        <span className="faint nothing">None</span>
      ),
  },
  { title: "Arrived", sort: "time", cell: ({ time }) => <TimeAndAgo at={time} /> },
];

function actions(selected: DeadLetter[]): ReactNode {
  const sequences = selected.map(({ sequence }) => sequence);
  const which = selected.length > 0 ? "selected" : "all";
  const scope = selected.length > 0 ? scopeOfSelection(selected.length, "dead letter") : { Among: "All dead letters" };
  return (
    <>
      <Action
        icon={Send}
        dialog={
          <JobDialog
            action="redrive"
            scope={scope}
            countIt={() => countDeadLetters(operator.redriveDeadLetters, sequences)}
          />
        }
      >
        Redrive {which}
      </Action>
      <Action
        icon={Trash2}
        dialog={
          <JobDialog
            action="drop"
            scope={scope}
            countIt={() => countDeadLetters(operator.dropDeadLetters, sequences)}
          />
        }
      >
        Drop {which}
      </Action>
    </>
  );
}

export function DeadLetters(): ReactNode {
  const query = useInfiniteQuery(rpc.listDeadLetters, { pageToken: "" }, paging);
  const total = query.data?.pages[0]?.total ?? 0;
  return (
    <Page
      title="Dead letters"
      summary="Messages that no consumer could use. No run depends on one: a run that has not started is offered again."
    >
      <List
        label="Dead letters"
        noun="dead letter"
        order={query.hasNextPage ? `of ${number(total)}, oldest first` : "oldest first"}
        {...{ query, columns }}
        itemsOf={({ deadLetters }) => deadLetters}
        keyOf={({ sequence }) => String(sequence)}
        actions={useViewer().mayAct ? actions : undefined}
        empty={
          <Empty icon={MailCheck} title="No dead letters">
            Every message has found its use.
          </Empty>
        }
      />
    </Page>
  );
}
