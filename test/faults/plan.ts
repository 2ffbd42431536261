import { hash } from "node:crypto";
import { type FaultName, faults, pick } from "./faults.ts";

export interface Step {
  fault: FaultName;
  pauseMs: number;
  chance: number;
}

/** Its tracks run side by side, each in order. Then nothing more is broken until everything has recovered. */
export interface Wave {
  /** Of NATS. With none, every kind is direct. */
  nodes: 0 | 1 | 3;
  tracks: Step[][];
  /** Run after the tracks, because nothing else could strike during it. */
  last?: Step;
}

const names = Object.keys(faults) as FaultName[];
const freeze = "worker frozen past its lease";
const natsDown = "NATS down for 60 s";
const leader = "leader of a three-node cluster killed";
const failover = "failover to a standby, with 6 s of stale DNS";
const twice = "every envelope delivered twice";
const unpublished = "dispatcher killed between commit and publish";
const ofDispatchers = names.filter((name) => name.startsWith("dispatcher"));
const ofWorkers = names.filter((name) => name.startsWith("worker") && name !== freeze);
const ofPostgres = names.filter((name) => name.startsWith("PostgreSQL"));
const ofAnyNats: FaultName[] = ["NATS's connections silent", "publishes refused"];
const ofOneNats: FaultName[] = [...ofAnyNats, "NATS's store wiped", "stream deleted"];

const needNats = new Set<FaultName>([...ofOneNats, natsDown, leader, twice, unpublished]);
const possible = (deck: FaultName[], hasNats: boolean) => deck.filter((name) => hasNats || !needNats.has(name));

export const eachFaultOnce = (hasNats: boolean): number => possible(names, hasNats).length;
const waveSize = 26;

/** Every fault once, in four waves, of which the first two are outages alone. Any more come in waves that mix all sorts. */
export function planRound(seed: number, count: number, hasNats: boolean): Wave[] {
  let draws = 0;
  const random = () => hash("sha256", `${seed} ${draws++}`, "buffer").readUInt32BE() / 2 ** 32;
  const step = (fault: FaultName): Step => ({ fault, pauseMs: random() * 1000, chance: random() });
  const shuffled = (deck: FaultName[]) => deck.map(step).sort((first, other) => first.chance - other.chance);
  // The order used up the chance, which must not also decide the victim.
  const track = (deck: FaultName[]) => shuffled(possible(deck, hasNats)).map(({ fault }) => step(fault));

  const [one, three] = hasNats ? ([1, 3] as const) : ([0, 0] as const);
  const waves: Wave[] = [
    // It has a tighter limit than the others, which their aftermath must not count against.
    { nodes: one, tracks: [track([failover])] },
    { nodes: one, tracks: [track([...ofPostgres, ...ofOneNats])], last: hasNats ? step(natsDown) : undefined },
    { nodes: one, tracks: [track(ofDispatchers), track(ofWorkers), track([twice])] },
    { nodes: three, tracks: [track([freeze]), track([leader])] },
  ];
  for (let left = count - eachFaultOnce(hasNats), number = 0; left > 0; left -= waveSize, number++) {
    const nodes = number % 3 === 1 ? three : one;
    const ofNats: FaultName[] = nodes === 1 ? [...ofOneNats, twice] : [leader, leader, ...ofAnyNats, twice];
    const killsTwice = (deck: FaultName[]) => [...deck, ...deck.filter((name) => name.includes("killed"))];
    const decks = [killsTwice(ofDispatchers), killsTwice(ofWorkers), ofPostgres, ofNats].map((deck) =>
      possible(deck, hasNats),
    );
    const turns = [0, 1, 3, 0, 1, 2].filter((deck) => decks[deck]?.length);
    const size = Math.min(left, waveSize);
    const last = hasNats && number % 3 === 2 && size > 1 ? step(natsDown) : undefined;
    const frozen = number % 2 === 1 && size > 2 ? [step(freeze)] : [];
    const tracks: Step[][] = decks.map(() => []);
    for (let index = frozen.length + (last ? 1 : 0); index < size; index++) {
      const chosen = turns[index % turns.length] as number;
      tracks[chosen]?.push(step(pick(decks[chosen] as FaultName[], random())));
    }
    tracks[1]?.push(...frozen);
    waves.push({ nodes, tracks, last });
  }
  return waves.sort((wave, other) => wave.nodes - other.nodes);
}

export function planOnly(fault: FaultName, hasNats: boolean): Wave[] {
  if (!hasNats && needNats.has(fault)) throw new Error(`"${fault}" needs NATS; leave out --no-nats`);
  return [{ nodes: hasNats ? 1 : 0, tracks: [[{ fault, pauseMs: 0, chance: 0 }]] }];
}
