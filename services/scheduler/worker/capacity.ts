// How much of one kind a worker takes on. Each call of the handler is counted from when it is taken on until the
// handler returns, and has a *slot* while the handler runs.

import { type Party, Shares, type Wait } from "../../../libs/shared/shares.ts";

/** One call of a handler, as it waits for a slot and then has one. */
export class Call {
  /** Resolves when a slot is the call's. Undefined if one was at once. */
  readonly slot: Promise<void> | undefined;
  readonly #limits: readonly Shares[];
  readonly #party: Party;
  readonly #onLeave: () => void;
  /** How many of the limits it has a slot in, or waits for one. Negative once it has left. */
  #asked = 0;
  #wait: Wait | undefined;

  constructor(limits: readonly Shares[], party: Party, onLeave: () => void) {
    this.#limits = limits;
    this.#party = party;
    this.#onLeave = onLeave;
    this.slot = this.#takeSlots();
  }

  /** Gives up its slot, or its place among those who wait. */
  leave(): void {
    const taken = this.#asked - Number(this.#wait?.cancel() ?? false);
    this.#asked = -1;
    for (let index = 0; index < taken; index++) this.#limits[index]?.release(this.#party);
    this.#onLeave();
  }

  #takeSlots(): Promise<void> | undefined {
    for (let limit = this.#limits[this.#asked]; limit !== undefined; limit = this.#limits[this.#asked]) {
      this.#asked++;
      this.#wait = limit.take(this.#party);
      if (this.#wait) return this.#wait.granted.then(() => this.#takeSlots());
    }
    return undefined;
  }
}

const spanMs = 100;
const maxLookahead = 1000;
/** With fewer returns than this in a span, a run may wait long for a slot. */
const slowBelow = 8;

/** One kind's slots, within those of the whole worker, and the number of calls that it has a use for. */
export class Capacity {
  readonly #kind: string;
  readonly #unreserved: number;
  readonly #own: Shares;
  readonly #shared: Shares | undefined;
  readonly #limits: readonly Shares[];
  readonly #onLeave: () => void;
  #calls = 0;
  /** Handlers that returned in the current span of time, and in the two before it. */
  #returns: [number, number, number] = [0, 0, 0];
  #spanEnd = -Infinity;

  /** The last `reserved` slots are only for workspaces that have none. */
  constructor(kind: string, concurrency: number, reserved: number, shared: Shares | undefined, onRoom: () => void) {
    this.#kind = kind;
    this.#unreserved = concurrency - reserved;
    this.#own = new Shares(concurrency, { groups: 0, members: reserved });
    this.#shared = shared;
    this.#limits = shared ? [this.#own, shared] : [this.#own];
    this.#onLeave = () => {
      this.#calls--;
      onRoom();
    };
  }

  /** How many more calls to take on. While some wait for a slot, a few count as none, to keep batches large. */
  roomBeyond(asked: number): number {
    const lookahead = this.lookaheadAt(performance.now());
    const room = this.#unreserved + lookahead - this.#calls - asked;
    return room >= lookahead / 2 ? room : 0;
  }

  /** The same, for calls whose runs are leased at once, and so must not wait long for other kinds' handlers. */
  roomToLease(asked: number): number {
    const shared = (this.#shared?.freeFor(this.#kind) ?? Infinity) + this.lookaheadAt(performance.now()) - asked;
    return Math.max(Math.min(this.roomBeyond(asked), shared), 0);
  }

  get leasesAhead(): boolean {
    return this.lookaheadAt(performance.now()) > 0;
  }

  /** True if handlers return so often that no workspace waits long for a slot. */
  get isQuick(): boolean {
    return this.lookaheadAt(performance.now()) >= slowBelow;
  }

  /** With the reserved ones. */
  get freeSlots(): number {
    return Math.min(...this.#limits.map((limit) => limit.freeFor(this.#kind)));
  }

  /** A handler can keep its slot after its run is gone. */
  get slotsByWorkspace(): ReadonlyMap<string, number> {
    return this.#own.usedIn(this.#kind);
  }

  join(workspaceId: string): Call {
    this.#calls++;
    return new Call(this.#limits, { group: this.#kind, member: workspaceId }, this.#onLeave);
  }

  noteReturn(time: number): void {
    this.#advance(time);
    this.#returns[0]++;
  }

  /**
   * How many runs to lease before a slot is free for them: as many as handlers lately got through in a tenth of a second.
   * Quick handlers then never wait for the database, and batches stay large. For slow ones it is none.
   */
  lookaheadAt(time: number): number {
    this.#advance(time);
    const [, previous, beforePrevious] = this.#returns;
    // The lesser of two spans, and one less, so that handlers which merely end together are not taken for quick ones.
    return Math.min(maxLookahead, Math.max(Math.min(previous, beforePrevious) - 1, 0));
  }

  #advance(time: number): void {
    if (time < this.#spanEnd) return;
    const [current, previous] = this.#returns;
    const adjoins = time < this.#spanEnd + spanMs;
    this.#returns = adjoins ? [0, current, previous] : [0, 0, 0];
    this.#spanEnd = (adjoins ? this.#spanEnd : time) + spanMs;
  }
}
