// Two databases, and an operator who moves a workspace between them, cancels, imports and erases. Commands are killed and
// overtaken, rows are written late, and either database is restored to any earlier step. The operator does what each
// message says, and gives their word only when it is true. No row or file may be lost, and no day billed twice.

import { expect, test } from "vitest";
import * as tenure from "../../sdk/index.ts";
import { direct } from "./harness.ts";
import { restorableSite, type Site } from "./restorable-site.ts";

const [firstSeed, seeds] = [Number(process.env.LIFECYCLE_SEED ?? 1), Number(process.env.LIFECYCLE_RUNS ?? 20)];
const stepsPerSeed = 7;

/** A fact is a note, which names a file, or the bill for a day. */
const schema = `
  create table facts (id int primary key, ws text, day date);
  create table users (id int primary key);
  create table members (ws text, user_id int references users, primary key (ws, user_id))`;
const removedFiles = new Set<string>();
const removeFiles = (kind: string) => (rows: any[]) => rows.map(({ id }) => removedFiles.add(`${kind} ${id}`));
const config = tenure.defineConfig({
  kinds: { bill: {} },
  participants: {
    app: {
      tables: {
        "public.facts": { ...direct, beforeDelete: removeFiles("fact") },
        "public.members": direct,
        "public.users": { ownedBy: "public.members.user_id", beforeDelete: removeFiles("avatar") },
      },
    },
  },
});
const common = { bucket: "exports", concurrency: 1 };

class Broken extends Error {}
class Killed extends Error {}

type Flags = { targetNeverRan?: boolean; acceptChanges?: string[]; copy?: "spare" };

/** One seed's history. `from` and `to` are the sides of the latest move. */
class Story {
  readonly told: string[] = [];
  /** The facts that must be in some database, with their days. */
  readonly #owed = new Map<number, string | null>();
  readonly #sites: Site[];
  readonly #seen: Set<string>;
  #state: number;
  #from: Site;
  #to: Site;
  #facts = 0;
  #exports = 0;
  /** How many more pieces of advice the operator follows in this step. */
  #patience = 0;
  #isJobStopped = false;
  #imported: Site | undefined;

  constructor(seed: number, a: Site, b: Site, seen: Set<string>) {
    [this.#from, this.#to, this.#sites, this.#seen] = [a, b, [a, b], seen];
    this.#state = Math.imul(seed, 0x9e3779b9) >>> 0;
    this.#exports = seed * 100;
  }

  #pick<Item>(items: readonly Item[]): Item {
    this.#state = (Math.imul(this.#state, 1664525) + 1013904223) >>> 0;
    return items[Math.floor((this.#state / 2 ** 32) * items.length)]!;
  }

  #tell(what: string) {
    this.told.push(what);
    this.#seen.add(what.replace(/ [ab]\b/, "").replace(/ \(.*/s, ""));
  }

  #otherThan(site: Site) {
    return this.#sites.find((each) => each !== site)!;
  }

  async play() {
    await this.#write(this.#from);
    await this.#timePasses();
    for (let step = 0; step < stepsPerSeed; step++) {
      [this.#patience, this.#isJobStopped] = [5, false];
      await this.#pick(await this.#choices())();
      await this.#timePasses();
    }
  }

  async #choices() {
    const { move } = await this.#from.state();
    const [start, cancel] = [() => this.#startMove(), () => this.#cancel()];
    const [restore, late] = [() => this.#recover(), () => this.#writeLate()];
    const [retire, others] = [() => this.#retire(), () => this.#eraseNeighbour()];
    if (move === null || move === "arrived") {
      const hasPast = this.#to.backups.length > 2;
      return [start, start, start, start, () => this.#tryImport(), ...(hasPast ? [restore, restore, others] : [])];
    }
    if (move !== "left") return [start, start, cancel, restore, late];
    return [retire, retire, retire, restore, restore, restore, late, cancel, () => this.#enableByMistake()];
  }

  // What happens by itself

  async #factsOf(site: Site): Promise<Map<number, string | null>> {
    return new Map((await site.query("select id, day::text from facts")).map(({ id, day }) => [id, day]));
  }

  async #write(site: Site, day: string | null = null) {
    await site.query("insert into facts values ($1, 'ours', $2)", [++this.#facts, day]);
    this.#owed.set(this.#facts, day);
  }

  /** Wherever the workspace is available, its users write, and a schedule that is not fenced bills its next day. */
  async #timePasses() {
    for (const site of this.#sites) {
      const { standing, status } = await site.state();
      const runs = await site.query(
        `update tenure.schedules set next_at = next_at + interval '1 day'
         where wait_reason is distinct from 'move' and state = 'enabled' and $1
         returning (next_at - interval '1 day')::date::text as day`,
        [standing === "active" && status === "enabled"],
      );
      for (const { day } of runs) for (const each of [day, null]) await this.#write(site, each);
      await site.backUp();
    }
    const present = new Map([...(await this.#factsOf(this.#from)), ...(await this.#factsOf(this.#to))]);
    const days = [...this.#owed.values()].filter((day) => day !== null);
    for (const id of this.#owed.keys()) {
      if (!present.has(id)) throw new Broken(`fact ${id} is in neither database`);
      if (removedFiles.has(`fact ${id}`)) throw new Broken(`the file of fact ${id} was removed`);
    }
    if (removedFiles.has("avatar 1")) throw new Broken("a living user's file was removed");
    if (new Set(days).size < days.length) throw new Broken("a day was billed twice");
  }

  /** A job that ignores the suspension writes to the source. */
  async #writeLate() {
    const { move } = await this.#from.state();
    if (this.#isJobStopped || !/leaving|handed_over|left/.test(move ?? "")) return;
    this.#tell(`late write ${this.#from.name}`);
    await this.#write(this.#from);
  }

  async #enableByMistake() {
    if ((await this.#from.state()).standing !== "active") return;
    this.#tell(`enabled by mistake ${this.#from.name}`);
    await this.#from.set("active");
  }

  /** It loses what was written since the backup, unless the other database has that in a copy which was ever whole. */
  async #restore() {
    const site = this.#pick(this.#sites);
    const other = this.#otherThan(site);
    await site.restore(this.#pick(site.backups.slice(this.#pick([0, -9, -6, -4]))));
    const { standing, move } = await site.state();
    this.#tell(`restore ${site.name} (to ${standing}, ${move})`);
    // The one thing that the docs ask after a restore.
    await site.set(standing, "suspended");
    const isPartial = /arriving|abandoned/.test((await other.state()).move ?? "") || this.#imported === other;
    const kept = new Map([...(await this.#factsOf(site)), ...(isPartial ? [] : await this.#factsOf(other))]);
    for (const id of this.#owed.keys()) if (!kept.has(id)) this.#owed.delete(id);
  }

  /** Clients that back up after each change, and let `meanwhile` happen once, after the first call named `at`. */
  #clients(at?: string, meanwhile?: () => Promise<unknown>) {
    let isDead = false;
    const watched = (site: Site) =>
      new Proxy(site.client, {
        get: (client: any, name: string) => async (request: any) => {
          if (isDead) throw new Killed();
          const answer = await client[name](request);
          if (/^(advanceMove|import|purge|issueReceipt)$/.test(name)) await site.backUp();
          if (meanwhile && [name, request?.state].includes(at) && !answer?.done) {
            const happen = meanwhile;
            meanwhile = undefined;
            this.told.push(`after ${at}:`);
            isDead = (await happen()) === "kill";
          }
          if (isDead) throw new Killed();
          return answer;
        },
      }) as tenure.LifecycleClient;
    return watched;
  }

  // What the operator does

  /** Runs a command. Returns its refusal, or "killed", or undefined if it succeeded. */
  async #run(name: string, command: () => Promise<unknown>): Promise<string | undefined> {
    try {
      await command();
      this.#tell(`${name}: done`);
      return undefined;
    } catch (error: any) {
      if (!(error instanceof Killed) && error.code !== "failed_precondition") throw error;
      this.#tell(error instanceof Killed ? `${name}: killed` : `${name}: ${error.reason} (${error.message})`);
      return error instanceof Killed ? "killed" : error.message;
    }
  }

  async #startMove() {
    if ((await this.#from.state()).standing === "active") await this.#from.set("active", "suspended");
    const steps = ["leaving", "stageManifest", "arriving", "import", "handed_over", "arrived"];
    const secondMover = () => this.#move().then(() => this.#timePasses());
    const events = [
      async () => "kill",
      secondMover,
      () => this.#writeLate(),
      () => this.#cancel(),
      () => this.#restore(),
    ];
    await this.#move({}, this.#clients(this.#pick([...steps, "never", "never", "never"]), this.#pick(events)));
  }

  async #move(flags: Flags = {}, watched = this.#clients()): Promise<boolean> {
    const [from, to] = [this.#from, this.#to];
    const refusal = await this.#run("move", () =>
      tenure.moveWorkspace(watched(from), watched(to), "ours", { ...common, ...flags }),
    );
    if (refusal !== undefined) return this.#follow(refusal, from, flags, (more) => this.#move(more));
    if (this.#pick([true, true, true, false])) await this.#enable(to);
    return true;
  }

  /** The operator is not quicker than a restore, so what a command has said may be out of date. */
  async #enable(site: Site) {
    const { move } = await site.state();
    const [{ count }] = await site.query("select count(*)::int from tenure.schedules");
    if (count > 0 && move !== "arriving" && !this.told.at(-2)?.startsWith("restore")) await site.set("active");
  }

  async #cancel(flags: Flags = {}): Promise<boolean> {
    const [from, to] = [this.#from, this.#to];
    const watched = this.#clients(this.#pick(["abandoned", "never", "never"]), async () => "kill");
    let cancelled = false;
    const refusal = await this.#run("cancel", async () => {
      ({ cancelled } = await tenure.cancelMove(watched(from), watched(to), "ours", flags));
    });
    if (refusal !== undefined) return this.#follow(refusal, to, flags, (more) => this.#cancel(more));
    if (!cancelled) return false;
    if ((await from.state()).standing === "active") await from.set("active");
    await this.#timePasses();
    if (this.#pick([true, false])) await this.#erase(to, { livesAt: from });
    return true;
  }

  async #erase(site: Site, options: Flags & { livesAt?: Site }): Promise<boolean> {
    const { standing, status } = await site.state();
    const events = [async () => "kill", () => (site === this.#from ? this.#writeLate() : Promise.resolve())];
    const watched = this.#clients(this.#pick(["preflight", "purge", "never", "never"]), this.#pick(events));
    await site.set("deleting");
    const refusal = await this.#run("erase", () =>
      tenure.eraseWorkspace(watched(site), "ours", { ...options, livesAt: options.livesAt?.client }),
    );
    if (refusal === "killed") return this.#erase(site, options);
    await (refusal === undefined ? site.set("provisioning") : site.set(standing, status));
    if (refusal === undefined) return true;
    if (!/--accept-changes|imported/.test(refusal)) return false;
    return this.#follow(refusal, site, options, (more) => this.#erase(site, { ...options, ...more }));
  }

  /** The last step of a move, which the operator may first run once more. The next move then goes the other way. */
  async #retire() {
    const [from, to] = [this.#from, this.#to];
    if (this.#pick([true, false]) && !(await this.#move())) return;
    if ((await from.state()).move !== "left" || !(await this.#erase(from, { livesAt: to }))) return;
    await this.#enable(to);
    [this.#from, this.#to] = [to, from];
  }

  async #recover() {
    await this.#restore();
    await this.#timePasses();
    await (this.#pick([true, true, false]) ? this.#move() : this.#cancel());
  }

  /** Loads an export into the other database, and gives that up, part of the way or at the end. */
  async #tryImport() {
    const [from, to] = [this.#from, this.#to];
    const [here, there] = [await from.state(), await to.state()];
    if (here.standing !== "active" || there.standing !== "provisioning" || there.move !== null) return;
    const prefix = `export-${this.#exports++}`;
    await tenure.exportWorkspace(from.client, "ours", { ...common, prefix });
    const watched = this.#clients(this.#pick(["import", "never"]), async () => "kill");
    await this.#run("import", () => tenure.importWorkspace(watched(to), "ours", { ...common, prefix }));
    this.#imported = to;
    if (await this.#erase(to, {})) this.#imported = undefined;
  }

  /** It shares a user with the workspace, and is erased for good. */
  async #eraseNeighbour() {
    const [a] = this.#sites as [Site];
    await a.set("deleting", "enabled", "theirs");
    await this.#run("erase the neighbour", () => tenure.eraseWorkspace(a.client, "theirs"));
  }

  /** The facts that this site has, and the other needs. */
  async #onlyAt(site: Site) {
    const others = await this.#factsOf(this.#otherThan(site));
    return [...(await this.#factsOf(site))].filter(([id]) => this.#owed.has(id) && !others.has(id));
  }

  /** Does what a refusal says. `given` is the side that the command gives up. True if the command then succeeded. */
  async #follow(
    refusal: string,
    given: Site,
    flags: Flags,
    again: (flags: Flags) => Promise<boolean>,
  ): Promise<boolean> {
    const [from, to] = [this.#from, this.#to];
    const says = (pattern: RegExp) => pattern.test(refusal);
    if (this.#patience-- <= 0) return false;
    if (says(/--accept-changes/)) {
      this.#isJobStopped = true;
      for (const [id, day] of await this.#onlyAt(given))
        await this.#otherThan(given).query("insert into facts values ($1, 'ours', $2)", [id, day]);
      const named = [...refusal.matchAll(/--accept-changes ([\w.]+\w)/g)].map(([, table]) => table!);
      return again({ ...flags, acceptChanges: [...(flags.acceptChanges ?? []), ...named] });
    }
    if (says(/was imported/)) return again({ copy: "spare" });
    if (says(/--target-never-ran/)) {
      const isTrue = (await this.#onlyAt(to)).length === 0 && (await to.state()).standing === "provisioning";
      return isTrue && again({ ...flags, targetNeverRan: true });
    }
    if (says(/--source-gone/)) {
      if (await this.#run("finish", () => tenure.finishWithoutSource(from.client, to.client, "ours"))) return false;
      await this.#enable(to);
      [this.#from, this.#to] = [to, from];
      return false;
    }
    if (says(/erase it there first|erase it, and/)) await this.#erase(to, { livesAt: from });
    else if (says(/cancel the move and erase/)) await ((await this.#cancel()) && this.#erase(to, { livesAt: from }));
    else if (says(/cancel the move|cancellation again/)) await this.#cancel();
    else if (says(/standing there to provisioning/)) await to.set("provisioning");
    else if (says(/or cancel it/)) await this.#pick([() => this.#cancel(), () => this.#move()])();
    else if (says(/again to see how it stands/)) await this.#move();
    return false;
  }
}

test("whatever happens to a move, following the messages loses no row or file, and bills no day twice", async () => {
  const a = await restorableSite("a", schema, config);
  const b = await restorableSite("b", schema, config, a.staging);
  await a.set("active");
  await b.set("provisioning");
  await a.query("insert into users values (1); insert into members values ('ours', 1), ('theirs', 1)");
  await a.addDailySchedule();
  for (const site of [a, b]) await site.backUp();

  const seen = new Set<string>();
  const failures: string[] = [];
  for (let seed = firstSeed; seed < firstSeed + seeds; seed++) {
    removedFiles.clear();
    for (const site of [a, b]) await site.restore(site.backups.splice(0)[0]!);
    for (const site of [a, b]) await site.backUp();
    const story = new Story(seed, a, b, seen);
    await story.play().catch((error) => {
      failures.push(
        [`Seed ${seed}: ${error instanceof Broken ? error.message : error.stack}`, ...story.told].join("\n  "),
      );
    });
  }
  expect(failures.join("\n\n")).toBe("");
  // A product that refused everything would lose nothing either.
  expect([...seen]).toEqual(
    expect.arrayContaining([
      ...["move", "cancel", "erase", "import", "erase the neighbour"].map((name) => `${name}: done`),
      ...["move", "cancel", "erase"].map((name) => `${name}: killed`),
      ...["move: move_conflict", "cancel: move_conflict", "erase: source_changed", "erase: copy_unconfirmed"],
      ...["restore", "late write", "enabled by mistake"],
    ]),
  );
}, 600_000);
