// A schedule's change log in words: for its timeline, and for a dialog that finds that somebody was quicker.

import { type LucideIcon, Pause, Pencil, Play, Plus } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "react-aria-components";
import {
  ChangeAction,
  type GetTimelineResponse_RuleChange,
  MissedRuns,
  Overlap,
  PauseReason,
  type Schedule,
  type ScheduleChange,
} from "tenure/client";
import { linkToRun } from "../address.ts";
import { operator } from "../api.ts";
import { Time } from "../time.tsx";
import { duration, missedRunsWords, overlapWords, pauseInWords } from "../words.ts";
import { Notice } from "./layout.tsx";

export const changeWords: Partial<Record<ChangeAction, [string, LucideIcon]>> = {
  [ChangeAction.CREATED]: ["Created", Plus],
  [ChangeAction.EDITED]: ["Edited", Pencil],
  [ChangeAction.PAUSED]: ["Paused", Pause],
  [ChangeAction.RESUMED]: ["Resumed", Play],
};

interface ChangeProps {
  change: ScheduleChange;
  rule?: GetTimelineResponse_RuleChange;
  workspaceId: string;
  zone: string | undefined;
}

/** Who did what, and why. */
export function Change({ change, rule, workspaceId, zone }: ChangeProps): ReactNode {
  const { action, actor, note, pauseReason, fields, runId } = change;
  const isAutomatic = action === ChangeAction.PAUSED && pauseReason !== PauseReason.USER;
  const title = isAutomatic ? pauseInWords(pauseReason) : titleOf(change);
  const edited = action === ChangeAction.EDITED ? fields.filter((field) => !isInTitle(field)) : [];
  const isInWords = rule !== undefined && rule.before !== rule.after;
  return (
    <div>
      {runId ? (
        <Link className="name" href={linkToRun(workspaceId, runId)}>
          {title}
        </Link>
      ) : (
        <strong>{title}</strong>
      )}{" "}
      {actor && (
        <span className="faint">
          by <bdi>{actor}</bdi>
        </span>
      )}
      {note && (
        <p>
          <q>
            <bdi>{note}</bdi>
          </q>
        </p>
      )}
      {isInWords && <Difference name="rule" before={rule.before} after={rule.after} />}
      {!isInWords && edited.some(isOfRule) && <Difference name={rule?.after ? "rule, spelled another way" : "rule"} />}
      {edited
        .filter((field) => !isOfRule(field))
        .map(({ name, before, after }) => (
          <Difference
            key={name}
            name={settingInWords(name)}
            before={before && valueInWords(name, before, zone)}
            after={after && valueInWords(name, after, zone)}
          />
        ))}
    </div>
  );
}

function titleOf({ action, fields }: ScheduleChange): string {
  const field = (name: string): (typeof fields)[number] | undefined => fields.find((each) => each.name === name);
  if (field("declared")) return "Adopted as the default";
  if (field("declared.overridden")) return "Reset";
  const [withdrawn, lock] = [field("declared.withdrawn"), field("pause_locked")];
  if (withdrawn) return withdrawn.after === "true" ? "Withdrawn" : "Given again";
  if (lock === undefined) return changeWords[action]?.[0] ?? "Changed";
  if (action === ChangeAction.PAUSED) return "Paused and locked";
  return lock.after === "true" ? "Pause locked" : "Pause unlocked";
}

const isInTitle = ({ name }: { name: string }): boolean => name === "pause_locked" || name.startsWith("declared.");
const isOfRule = ({ name }: { name: string }): boolean => name.startsWith("recurrence.");

const settingWords = new Map([
  ["declared", "id"],
  ["display_name", "name"],
  ["once_at", "time"],
  ["record_id", "record"],
  ["recurrence", "rule"],
  ["recurrence.time_zone", "time zone"],
]);

/** Of a path of an update's mask. */
export function settingInWords(path: string): string {
  return settingWords.get(path) ?? path.replaceAll("_", " ");
}

/** What a declared schedule has of its own, as "rule and payload". */
export function overriddenInWords({ declared }: Schedule): string {
  return new Intl.ListFormat("en-GB").format(declared?.overridden.map(settingInWords) ?? []);
}

function valueInWords(name: string, value: string, zone: string | undefined): ReactNode {
  const constant = value.toUpperCase();
  if (name === "once_at") return <Time at={Date.parse(value)} zone={zone} />;
  if (name === "jitter") return value === "0" ? "None" : `Up to ${duration(Number(value))}`;
  if (name === "missed_runs") return missedRunsWords[MissedRuns[constant as keyof typeof MissedRuns]];
  return name === "overlap" ? overlapWords[Overlap[constant as keyof typeof Overlap]] : value;
}

function Difference({ name, before, after }: { name: string; before?: ReactNode; after?: ReactNode }): ReactNode {
  return (
    <p className="difference">
      <span className="faint">{name}</span> {before && <del>{before}</del>} {after && <ins>{after}</ins>}
    </p>
  );
}

/** A pause that is in force: who made it, when and why. */
export function PausedBy({ pause, zone }: { pause: ScheduleChange; zone: string | undefined }): ReactNode {
  const { pauseReason, actor, note, time } = pause;
  return (
    <>
      {pauseReason === PauseReason.USER && actor ? <bdi>Paused by {actor}</bdi> : pauseInWords(pauseReason)} since{" "}
      <Time at={time} zone={zone} />
      {note && <bdi> (“{note}”)</bdi>}.
    </>
  );
}

/** What has become of a schedule since a dialog was opened on it. A dialog's action throws it, having done nothing. */
export class Overtaken extends Error {
  readonly latest: Schedule;
  /** Oldest first. */
  readonly changes: ScheduleChange[];
  readonly rules: Record<number, GetTimelineResponse_RuleChange>;

  constructor(latest: Schedule, changes: ScheduleChange[], rules: Overtaken["rules"]) {
    super("Somebody changed the schedule after you opened this, so nothing was done");
    this.latest = latest;
    this.changes = changes;
    this.rules = rules;
  }
}

/** Undefined if the schedule is still as it was shown. */
export async function changedSince(shown: Schedule): Promise<Overtaken | undefined> {
  const scope = { workspaceId: shown.workspaceId, scheduleId: shown.id };
  const { schedule: latest = shown } = await operator.describeSchedule(scope);
  if (latest.version === shown.version) return undefined;
  const { changes, ruleChanges } = await operator.getTimeline({ ...scope, pageSize: 1 });
  const since = changes.filter(({ version }) => version > shown.version && version <= latest.version);
  return new Overtaken(latest, since.toReversed(), ruleChanges);
}

interface MeanwhileProps {
  overtaken: Overtaken;
  zone: string | undefined;
  /** What was not done. */
  outcome: string;
  /** The way on. */
  children: ReactNode;
}

export function Meanwhile({
  overtaken: { latest, changes, rules },
  zone,
  outcome,
  children,
}: MeanwhileProps): ReactNode {
  return (
    <Notice tone="warning" role="alert">
      <p>{outcome}, because the schedule changed after you opened this:</p>
      <ul className="meanwhile">
        {changes.map((change) => (
          <li key={change.version}>
            <Change change={change} rule={rules[change.version]} workspaceId={latest.workspaceId} zone={zone} />
          </li>
        ))}
      </ul>
      <p>{children}</p>
    </Notice>
  );
}
