import { setTimeout as delay } from "node:timers/promises";
import { Gauge, type GaugeConfiguration, type Registry } from "prom-client";
import { type KindHealth, readHealth } from "../operator/health.ts";
import type { DeadLetters } from "../queue/dead-letters.ts";
import type { RunStore } from "../runs/store.ts";
import { fencedInUse } from "../runs/unavailable.ts";

const answerWithinMs = 3000;

/** The state of the whole deployment, read at each scrape. What cannot be read is absent, never a false zero. */
export function registerGauges(
  registry: Registry,
  store: RunStore,
  secondsSincePass: () => number,
  deadLetters: DeadLetters | undefined,
): void {
  const health = shared(() => readHealth(store.db, [...store.kinds.keys()]));

  // A scheduler that is started again on the same registry takes over its predecessor's gauges.
  function add(gauge: GaugeConfiguration<"kind" | "reason">): void {
    registry.removeSingleMetric(gauge.name);
    registry.registerMetric(new Gauge({ ...gauge, registers: [] }));
  }

  function addPerKind(name: string, help: string, read: (kind: KindHealth) => number | boolean): void {
    add({
      name,
      help,
      labelNames: ["kind"],
      async collect() {
        const kinds = await health();
        this.reset();
        for (const each of kinds ?? []) this.set({ kind: each.kind }, Number(read(each)));
      },
    });
  }

  function addCount(name: string, help: string, count: () => Promise<number | undefined>): void {
    const read = shared(count);
    add({
      name,
      help,
      async collect() {
        const value = await read();
        if (value === undefined) this.remove();
        else this.set(value);
      },
    });
  }

  addPerKind("tenure_backlog_runs", "Work that is due and has not started.", (kind) => kind.waiting);
  addPerKind(
    "tenure_oldest_queued_run_seconds",
    "How long the oldest unstarted work has been due.",
    (kind) => kind.oldestSeconds,
  );
  addPerKind(
    "tenure_behind_seconds",
    "How long the oldest owed work has been owed, for any cause.",
    (kind) => kind.behindSeconds,
  );
  addPerKind("tenure_running_runs", "Runs that are leased to a consumer.", (kind) => kind.running);
  addPerKind("tenure_retrying_runs", "Runs that wait for another attempt, or are in one.", (kind) => kind.retrying);
  addPerKind(
    "tenure_failed_runs",
    "Runs that failed in the last 24 hours, and were not retried.",
    (kind) => kind.failed,
  );
  addPerKind(
    "tenure_refused_runs",
    "Runs that were refused in the last 24 hours, and not retried.",
    (kind) => kind.refused,
  );
  addPerKind(
    "tenure_invalid_payload_runs",
    "Those whose payload no longer fits the kind.",
    (kind) => kind.invalidPayloads,
  );
  addPerKind(
    "tenure_threw_after_commit_runs",
    "Runs that succeeded in the last 24 hours, and whose handlers then threw.",
    (kind) => kind.threwAfterCommit,
  );
  addPerKind("tenure_kind_held", "1 while an operator holds the kind.", (kind) => kind.hold !== null);
  addPerKind("tenure_breaker_open", "1 while the kind's breaker is open.", (kind) => kind.breakerOpenTime !== null);
  addPerKind("tenure_kind_undeclared", "1 if the kind has work, and is not in the config.", (kind) => !kind.declared);
  add({
    name: "tenure_paused_schedules",
    help: "Schedules that are paused.",
    labelNames: ["kind", "reason"],
    async collect() {
      const kinds = await health();
      this.reset();
      for (const { kind, paused } of kinds ?? [])
        for (const [reason, count] of Object.entries({ failures: 0, ...paused })) this.set({ kind, reason }, count);
    },
  });
  addCount("tenure_dead_letters", "Messages in the dead-letter stream.", async () => deadLetters?.count());
  addCount(
    "tenure_fenced_workspaces",
    "Workspaces that are active and enabled here, and whose schedules a move has fenced.",
    async () => (await fencedInUse(store)).length,
  );
  add({
    name: "tenure_seconds_since_dispatch",
    help: "Since this scheduler last looked at the runs in flight, and at every kind that streams. It stays low while nothing is due.",
    collect() {
      this.set(secondsSincePass());
    },
  });
}

/** Callers that come together share one read, and an outage does not hold up the scrape. */
function shared<T>(read: () => Promise<T>): () => Promise<T | undefined> {
  let running: Promise<T | undefined> | undefined;
  return () => {
    running ??= read()
      .catch(() => undefined)
      .finally(() => {
        running = undefined;
      });
    return Promise.race([running, delay(answerWithinMs, undefined, { ref: false })]);
  };
}
