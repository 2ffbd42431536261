import { Counter, Histogram, type Registry } from "prom-client";

export interface StepMetrics {
  steps: Counter<"operation" | "participant" | "result">;
  duration: Histogram<"operation" | "participant">;
  purgedRows: Counter<"participant">;
  exportedRows: Counter<"participant">;
  importedRows: Counter;
}

export function createStepMetrics(registry: Registry): StepMetrics {
  const registers = [registry];
  return {
    steps: new Counter({
      name: "tenure_lifecycle_steps_total",
      help: "Lifecycle steps, by result: ok, or the error's code",
      labelNames: ["operation", "participant", "result"],
      registers,
    }),
    duration: new Histogram({
      name: "tenure_lifecycle_step_duration_seconds",
      help: "How long a lifecycle step took, with its wait for a turn",
      labelNames: ["operation", "participant"],
      buckets: [0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120],
      registers,
    }),
    purgedRows: new Counter({
      name: "tenure_lifecycle_purged_rows_total",
      help: "Rows deleted",
      labelNames: ["participant"],
      registers,
    }),
    exportedRows: new Counter({
      name: "tenure_lifecycle_exported_rows_total",
      help: "Records staged, repeated parts included",
      labelNames: ["participant"],
      registers,
    }),
    importedRows: new Counter({
      name: "tenure_lifecycle_imported_rows_total",
      help: "Rows inserted by imports and moves",
      registers,
    }),
  };
}
