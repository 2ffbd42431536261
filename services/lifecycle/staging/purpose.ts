// An export, a backup and a move are staged and loaded by the same steps. Their purpose decides what differs.

/**
 * - `export`: the customer's copy. It is plain, has no secrets, and may have been through anybody's hands when it is loaded.
 * - `backup`: everything, encrypted with a key that the operator keeps. Its schedules are loaded paused.
 * - `move`: everything, encrypted with a key that lives for one call. Its schedules keep their state.
 */
export const purposes = ["export", "backup", "move"] as const;

export type Purpose = (typeof purposes)[number];

export interface WithPurpose {
  /** Default `export`. */
  purpose?: Purpose;
}

/** True if the copy holds everything, secrets too. It is then encrypted, so nobody can have changed it since it was made. */
export function isSealed({ purpose = "export" }: WithPurpose): boolean {
  return purpose !== "export";
}
