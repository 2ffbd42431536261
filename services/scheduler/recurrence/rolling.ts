import type { BusinessCalendar, Roll } from "./business-days.ts";
import { DAY, dayOfWall, type Direction, modulo, type Seek } from "./calendar.ts";

/** How a rule's occurrences move off closed days. */
export interface Rolling {
  readonly calendar: BusinessCalendar;
  readonly roll: Exclude<Roll, "skip">;
}

/** The wall time at which a nominal one runs: the same time of day, on a business day. */
export function rolledWall({ calendar, roll }: Rolling, wall: number): number {
  return calendar.rolled(dayOfWall(wall), roll) * DAY + modulo(wall, DAY);
}

/**
 * A pattern after rolling. Each business day takes over the times of its *sources*: itself, and the closed days that roll
 * to it, which are always its neighbours. Times that land together are one.
 */
export class RolledPattern {
  readonly #nominal: Seek;
  readonly #rolling: Rolling;

  constructor(nominal: Seek, rolling: Rolling) {
    this.#nominal = nominal;
    this.#rolling = rolling;
  }

  readonly seek: Seek = (from, to, direction) => {
    let wall = this.#seekInDay(from, direction);
    if (wall === undefined) {
      const dayEdge = direction > 0 ? 0 : DAY - 1;
      const beyond = firstBeyond(this.#rolling, dayOfWall(from), direction) * DAY + dayEdge;
      const nominal = this.#nominal(beyond, direction * Number.POSITIVE_INFINITY, direction);
      if (nominal === undefined) return undefined;
      wall = this.#seekInDay(dayOfWall(rolledWall(this.#rolling, nominal)) * DAY + dayEdge, direction);
    }
    return wall !== undefined && (to - wall) * direction >= 0 ? wall : undefined;
  };

  /** The nominal time that a rolled one stands for. Of several it is the day's own, or else the latest. */
  nominalOf(wall: number): number {
    const day = dayOfWall(wall);
    const candidates = [day, ...sourcesOf(this.#rolling, day).reverse()].map((source) => wall + (source - day) * DAY);
    return candidates.find((each) => this.#nominal(each, each, 1) !== undefined) ?? wall;
  }

  /** All the nominal times that land on a rolled one, in order. */
  nominalsOf(wall: number): number[] {
    const day = dayOfWall(wall);
    return sourcesOf(this.#rolling, day)
      .map((source) => wall + (source - day) * DAY)
      .filter((each) => this.#nominal(each, each, 1) !== undefined);
  }

  #seekInDay(from: number, direction: Direction): number | undefined {
    const day = dayOfWall(from);
    const walls = sourcesOf(this.#rolling, day).flatMap((source) => {
      const shift = (source - day) * DAY;
      const found = this.#nominal(from + shift, source * DAY + (direction > 0 ? DAY - 1 : 0), direction);
      return found === undefined ? [] : found - shift;
    });
    return walls.length === 0 ? undefined : direction > 0 ? Math.min(...walls) : Math.max(...walls);
  }
}

/** The days whose occurrences run on that one, in order. A closed day has none. */
export function sourcesOf(rolling: Rolling, day: number): number[] {
  if (!rolling.calendar.isOpen(day)) return [];
  const first = firstBeyond(rolling, day, -1) + 1;
  return Array.from({ length: firstBeyond(rolling, day, 1) - first }, (_, index) => first + index);
}

/** The first day, going in that direction, whose occurrences run beyond `day`. */
function firstBeyond({ calendar, roll }: Rolling, day: number, direction: Direction): number {
  let source = calendar.nearestOpen(day, direction > 0 ? -1 : 1);
  while ((calendar.rolled(source, roll) - day) * direction <= 0) source += direction;
  return source;
}
