/** Who wants a slot, such as one workspace (the member) within one kind (the group). */
export interface Party {
  readonly group: string;
  readonly member: string;
}

/** How many of the last free slots are kept for a group that holds none, and before those for a member that holds none. */
export interface Reserve {
  readonly groups: number;
  readonly members: number;
}

export interface Wait {
  /** Resolves when the slot is the party's. */
  readonly granted: Promise<void>;
  /** Gives up waiting. False if the slot had already been granted, and so must be released. */
  cancel(): boolean;
}

interface Account {
  used: number;
  readonly group: Group;
  readonly waiting: Set<() => void>;
}

interface Group {
  used: number;
  readonly members: Map<string, Account>;
}

/**
 * A limit on how many do something at once, shared so that no party can keep the others out. A slot that comes free goes
 * to the waiting party that holds the fewest, and the last few are only for parties that hold none.
 */
export class Shares {
  readonly #reserve: Reserve;
  readonly #groups = new Map<string, Group>();
  /** In the order in which they are served. */
  readonly #waiting = new Set<Account>();
  #free: number;

  constructor(size: number, reserve: Reserve = { groups: 0, members: 0 }) {
    this.#free = size;
    this.#reserve = reserve;
  }

  /** Undefined if a slot was free for the party, which spares the usual case a promise. */
  take(party: Party): Wait | undefined {
    const account = this.#accountOf(party);
    if (account.waiting.size === 0 && this.#admits(account)) {
      this.#count(account, 1);
      return undefined;
    }
    const { promise: granted, resolve } = Promise.withResolvers<void>();
    account.waiting.add(resolve);
    this.#waiting.add(account);
    const cancel = (): boolean => {
      if (!account.waiting.delete(resolve)) return false;
      if (account.waiting.size === 0) this.#waiting.delete(account);
      this.#forgetIfIdle(party, account);
      return true;
    };
    return { granted, cancel };
  }

  release(party: Party): void {
    const account = this.#accountOf(party);
    this.#count(account, -1);
    for (let next = this.#next(); next !== undefined; next = this.#next()) {
      const [grant] = next.waiting;
      next.waiting.delete(grant as () => void);
      this.#waiting.delete(next);
      if (next.waiting.size > 0) this.#waiting.add(next);
      this.#count(next, 1);
      grant?.();
    }
    this.#forgetIfIdle(party, account);
  }

  /** How many slots each member of a group has, for those that have any. */
  usedIn(group: string): Map<string, number> {
    const members = this.#groups.get(group)?.members.entries() ?? [];
    return new Map([...members].flatMap(([member, { used }]) => (used > 0 ? [[member, used]] : [])));
  }

  /** How many slots a group could take now, each for a member that has none. */
  freeFor(group: string): number {
    const first = Number(this.#free > 0 && !this.#groups.get(group)?.used);
    return Math.max(this.#free - this.#reserve.groups, first);
  }

  #next(): Account | undefined {
    if (this.#free === 0) return undefined;
    let best: Account | undefined;
    for (const account of this.#waiting) {
      if (!this.#admits(account)) continue;
      if (best === undefined || (account.group.used - best.group.used || account.used - best.used) < 0) best = account;
      if (best.used === 0 && (best.group.used === 0 || this.#groups.size === 1)) break;
    }
    return best;
  }

  #admits({ used, group }: Account): boolean {
    return this.#free > (group.used > 0 ? this.#reserve.groups : 0) + (used > 0 ? this.#reserve.members : 0);
  }

  #count(account: Account, change: number): void {
    this.#free -= change;
    account.used += change;
    account.group.used += change;
  }

  #accountOf(party: Party): Account {
    let group = this.#groups.get(party.group);
    if (group === undefined) this.#groups.set(party.group, (group = { used: 0, members: new Map() }));
    let account = group.members.get(party.member);
    if (account === undefined) group.members.set(party.member, (account = { used: 0, group, waiting: new Set() }));
    return account;
  }

  #forgetIfIdle(party: Party, { used, waiting, group }: Account): void {
    if (used > 0 || waiting.size > 0) return;
    group.members.delete(party.member);
    if (group.members.size === 0) this.#groups.delete(party.group);
  }
}
