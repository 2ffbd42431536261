// How much of one kind a worker takes on. A call of its handler has a *ticket* from the arrival of its envelope until the
// handler returns, and a *slot* while the handler runs.

import { type Party, Shares, type Wait } from "../../../libs/shared/shares.ts";

export class Ticket {
  /** Resolves when a slot is the ticket's. Undefined if one was at once. */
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

  /** Gives up the ticket, with its slot or its place among those who wait. */
  leave(): void {
    const held = this.#asked - Number(this.#wait?.cancel() ?? false);
    this.#asked = -1;
    for (let index = 0; index < held; index++) this.#limits[index]?.release(this.#party);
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
/** With fewer returns than this in a span, a run could wait over half a second in even the shortest stream. */
const slowBelow = 8;

/** One kind's slots, within those of the whole worker, and the number of calls that it has a use for. */
export class Capacity {
  /** The last tenth of the slots are only for workspaces that have none. */
  readonly reserved: number;
  readonly #kind: string;
  readonly #unreserved: number;
  readonly #limits: readonly Shares[];
  readonly #onLeave: () => void;
  #tickets = 0;
  /** Handlers that returned in the current span of time, and in the two before it. */
  #returns: [number, number, number] = [0, 0, 0];
  #spanEnd = -Infinity;

  constructor(kind: string, concurrency: number, shared: Shares | undefined, onRoom: () => void) {
    this.reserved = Math.floor(concurrency / 10);
    this.#kind = kind;
    this.#unreserved = concurrency - this.reserved;
    const own = new Shares(concurrency, { groups: 0, members: this.reserved });
    this.#limits = shared ? [own, shared] : [own];
    this.#onLeave = () => {
      this.#tickets--;
      onRoom();
    };
  }

  /** How many more tickets to ask for. While some wait for a slot, a few count as none, to keep batches large. */
  roomBeyond(asked: number): number {
    const lookahead = this.lookaheadAt(performance.now());
    const room = this.#unreserved + lookahead - this.#tickets - asked;
    return room >= lookahead / 2 ? room : 0;
  }

  get leasesAhead(): boolean {
    return this.lookaheadAt(performance.now()) > 0;
  }

  /** True if slow handlers keep the stream from moving. */
  get isClogged(): boolean {
    return this.#tickets >= this.#unreserved && this.lookaheadAt(performance.now()) < slowBelow;
  }

  /** The workspaces that have a slot. A handler can keep one after its run is gone. */
  get holders(): string[] {
    return this.#limits[0]?.holdersIn(this.#kind) ?? [];
  }

  join(workspaceId: string): Ticket {
    this.#tickets++;
    return new Ticket(this.#limits, { group: this.#kind, member: workspaceId }, this.#onLeave);
  }

  /** A ticket whose slot is free at once, if that leaves half the slots to the stream. */
  joinIfSpare(workspaceId: string): Ticket | undefined {
    if (2 * (this.#tickets + 1) > this.#unreserved) return undefined;
    const ticket = this.join(workspaceId);
    if (ticket.slot === undefined) return ticket;
    ticket.leave();
    return undefined;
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
