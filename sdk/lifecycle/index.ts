export type {
  Dataset,
  DatasetPage,
  DatasetRequest,
  ExportOverride,
  Participant,
  SecretShape,
  TableDeclaration,
} from "../../libs/shared/participant.ts";
export {
  createLifecycleClient,
  type LifecycleClient,
  type LifecycleClientOptions,
} from "../../services/lifecycle/platform/client.ts";
export {
  type EraseOptions,
  type EraseReport,
  eraseWorkspace,
} from "../../services/lifecycle/platform/erase-workspace.ts";
export {
  type BackupOptions,
  backupWorkspace,
  type ExportOptions,
  exportWorkspace,
  type Manifest,
  type StagedCopy,
} from "../../services/lifecycle/platform/export-workspace.ts";
export {
  type ImportOptions,
  type ImportReport,
  importWorkspace,
  type RestoreOptions,
  restoreWorkspace,
} from "../../services/lifecycle/platform/import-workspace.ts";
export { cancelMove, finishWithoutSource } from "../../services/lifecycle/platform/cancel-move.ts";
export {
  type MoveOptions,
  type MoveReport,
  moveWorkspace,
} from "../../services/lifecycle/platform/move-workspace.ts";
export {
  inventoryWorkspace,
  type Progress,
  type ProvisionReport,
  provisionWorkspace,
  type WorkspaceInventory,
} from "../../services/lifecycle/platform/workspace.ts";
export { type LifecycleOptions, startLifecycle } from "./start.ts";
export type { CheckReport } from "../../services/lifecycle/check/check.ts";
export type { Rehearsal } from "../../services/lifecycle/check/rehearse.ts";
export { type CheckParticipantOptions, checkConfig, checkParticipant } from "./checks.ts";
export type { Obstacle } from "../../services/lifecycle/preflight/obstacles.ts";
export { type Receipt, verifyReceipt } from "../../services/lifecycle/receipt/receipt.ts";
