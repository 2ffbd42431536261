import type { Share } from "../runs/claim.ts";

/** A claim this small per workspace keeps the others' wait short, and one this wide keeps statements few. */
const usualShare = 10;
/** Workspaces that keep coming due anew would otherwise keep the front for good, and one with a backlog would starve. */
const maxJumpsInARow = 8;

/** How many runs may be claimed. */
export interface Room {
  runs: number;
  /**
   * Set while handlers are slow, so that it matters who gets each one: how many each workspace is using, and how many runs
   * there is room for among the workspaces that use none.
   */
  slots?: { used: ReadonlyMap<string, number>; forIdle: number };
}

/** The workspaces that have due work of one kind, in the order in which they are served. It can be thrown away at any time. */
export class Rotation {
  /** Newly due, so they go first: a quiet workspace does not wait a whole round. */
  readonly #front = new Set<string>();
  readonly #rest = new Set<string>();
  #jumps = 0;

  get size(): number {
    return this.#front.size + this.#rest.size;
  }

  add(workspaceIds: readonly string[]): void {
    // The first to come have nobody to pass, and a later one must not wait behind all of them.
    const part = this.size === 0 ? this.#rest : this.#front;
    for (const id of workspaceIds) if (!this.#rest.has(id)) part.add(id);
  }

  /** For a workspace that has just been served, and so passes nobody. */
  addLast(workspaceId: string): void {
    if (!this.#front.has(workspaceId)) this.#rest.add(workspaceId);
  }

  remove(workspaceId: string): void {
    this.#front.delete(workspaceId);
    this.#rest.delete(workspaceId);
  }

  hasOtherThan(workspaceId: string): boolean {
    return this.size > Number(this.#front.has(workspaceId) || this.#rest.has(workspaceId));
  }

  /** True if `take` would give anybody a share. */
  fits({ runs, slots }: Room): boolean {
    if (runs > 0) return this.size > 0;
    return (
      !!slots?.forIdle && [this.#front, this.#rest].some((part) => part.values().some((id) => !slots.used.has(id)))
    );
  }

  /** Shares the room, up to `most` runs, among the next workspaces, and sends them to the back. */
  take({ runs, slots }: Room, most = Infinity): Share[] {
    const room = Math.min(runs, most);
    if (slots === undefined) return shareOut(room, this.#takeNext(Math.ceil(room / usualShare)));
    const { used, forIdle } = slots;
    const idle = this.#takeNext(Math.min(forIdle, most), (id) => !used.has(id));
    if (idle.length > 0) return shareOut(idle.length, idle);
    if (room === 0) return [];
    const fewest = Math.min(...[...this.#front, ...this.#rest].map((id) => used.get(id) ?? 0));
    return shareOut(
      room,
      this.#takeNext(room, (id) => (used.get(id) ?? 0) === fewest),
    );
  }

  #takeNext(count: number, accepts: (workspaceId: string) => boolean = () => true): string[] {
    const taken: string[] = [];
    while (taken.length < count) {
      const [newly, longer] = [this.#front.values().find(accepts), this.#rest.values().find(accepts)];
      const jumps = newly !== undefined && (this.#jumps < maxJumpsInARow || longer === undefined);
      const id = jumps ? newly : longer;
      if (id === undefined) break;
      this.#jumps = jumps ? this.#jumps + 1 : 0;
      this.remove(id);
      taken.push(id);
    }
    for (const id of taken) this.#rest.add(id);
    return taken;
  }
}

function shareOut(runs: number, workspaceIds: readonly string[]): Share[] {
  return workspaceIds.map((workspaceId) => ({ workspaceId, most: Math.floor(runs / workspaceIds.length) }));
}
