// All that the editor says. The names of days and months, and the form of dates and times, come from the browser.

import { type Form, type Stamp, type Weekday, WEEKDAYS } from "./form.ts";

/** A text, or one for each of the language's plural forms. `{name}` stands for a value. */
export type Phrase = string | ({ other: string } & Partial<Record<Intl.LDMLPluralRule, string>>);

const phrases = {
  every: "Repeat every",
  unit: "Unit of time",
  MINUTELY: { one: "minute", other: "minutes" },
  HOURLY: { one: "hour", other: "hours" },
  DAILY: { one: "day", other: "days" },
  WEEKLY: { one: "week", other: "weeks" },
  MONTHLY: { one: "month", other: "months" },
  QUARTERLY: "quarter",
  YEARLY: { one: "year", other: "years" },
  weekdays: "On",
  months: "In",
  quarterMonth: "Months of the quarters",
  chooseMonths: "Only in some months",
  days: "On",
  byDate: "A date",
  byPosition: "A weekday",
  byPositionOrBusiness: "A weekday or business day",
  date: "Date of the month",
  nthDate: { one: "the {n}st", two: "the {n}nd", few: "the {n}rd", other: "the {n}th" },
  lastDate: "the last day",
  addDate: "Add a date",
  shortMonths: "In a month without that date",
  useLastDay: "Run on its last day",
  skipMonth: "Don’t run",
  position: "Which one in the month",
  nth: { one: "the {n}st", two: "the {n}nd", few: "the {n}rd", other: "the {n}th" },
  last: "the last",
  nthLast: { one: "the {n}st last", two: "the {n}nd last", few: "the {n}rd last", other: "the {n}th last" },
  addPosition: "Add another",
  counted: "Kind of day",
  weekday: "weekday (Mon–Fri)",
  business: "business day",
  times: "At",
  time: "Time",
  addTime: "Add a time",
  zone: "Time zone",
  findZone: "Type a city or a country",
  suggestedZones: "Suggested",
  allZones: "All time zones",
  start: "Starts",
  startDate: "Start date",
  startTime: "Start time",
  countsFromStart: "The {n} {unit} are counted from here, so another start can move every run.",
  givenByText: "The rule’s DTSTART line sets this.",
  end: "Ends",
  never: "Never",
  until: "On a date",
  count: "After a number of runs",
  endDate: "End date",
  endTime: "End time",
  endCount: "Number of runs",
  countHint: "Counted from the start, with past and skipped runs included.",
  roll: "Weekends and holidays",
  choose: "Choose…",
  rollNone: "Run as usual",
  rollFollowing: "Run on the next business day",
  rollPreceding: "Run on the business day before",
  rollModifiedFollowing: "Next business day, but stay in the month",
  rollModifiedPreceding: "Business day before, but stay in the month",
  rollSkip: "Don’t run on those days",
  calendar: "Holiday calendar",
  exclusions: "Exceptions",
  excludedDate: "Skipped date",
  excludedTime: "Skipped time",
  addExclusion: "Skip a date",
  numbered: "{label} {n}",
  remove: "Remove: {label}",
  utc: "UTC",

  text: "Rule",
  syntax: "Written as",
  rrule: "Calendar rule (RRULE)",
  cron: "Cron",
  seconds: "Cron with seconds",
  quartz: "Quartz cron",
  spring: "Spring cron",
  celery: "Celery crontab",
  nodeCron3: "node-cron 3",
  nodeCron4: "node-cron 4",
  editText: "Edit as text",
  editForm: "Back to the form",
  onlyText: "The form can’t show this rule, so it stays as text.",
  startOver: "Replace it with a new rule",

  needRule: "Enter a rule.",
  needSyntax:
    "Choose the system that this cron is written for. Systems differ in its fields, and in how they read them.",
  needInterval: "Enter a whole number from 1 to 100,000,000.",
  needMonth: "Choose at least one month.",
  needOneMonth: "For several months, repeat every month and choose “Only in some months”.",
  needDay: "Choose at least one day.",
  needFewerWeeks: "A month has at most five of that day.",
  needTime: "Enter a time.",
  needOneTime: "A schedule that counts weekdays or business days can have only one time.",
  needSameMinutes: "Each hour needs the same minutes, such as 9:30 and 17:30.",
  needZone: "Choose a time zone from the list. Search for a large city nearby.",
  needDate: "Enter a full date, with a day that its month has.",
  needLaterYear: "Enter a year from 1970 on, with all four digits.",
  needLaterEnd: "The end is before the start.",
  needCount: "Enter a whole number from 1 to 10,000.",
  needRoll: "Choose what happens on weekends and holidays.",
  needCalendar: "Choose a calendar.",

  isDefault: "This is the default schedule.",
  leavesDefault: "Once you save this, it no longer changes with the default.",
  changedDefault: "This schedule has been changed from the default.",
  reset: "Reset to the default",
  willReset: "Saving goes back to the default, shown here.",
  notEditable: "This schedule is set for you, and can’t be changed.",
  withdrawn: "It doesn’t apply to you at present, so it doesn’t run.",
  pauseLocked: "It has been paused for you, and you can’t resume it. Saving keeps it paused.",

  preview: "Preview",
  checking: "Checking…",
  stillChecking: "The schedule is still being checked. Try again in a moment.",
  incomplete: "Finish or correct the marked field to see when this runs.",
  unreadable: "This schedule can’t be opened.",
  unavailable: "The schedule can’t be checked just now, so it can’t be saved yet. Your changes are kept.",
  refused: "This schedule can’t be saved.",
  signedOut: "Your sign-in has expired, so the schedule can’t be checked. Your changes are kept.",
  retry: "Try again",
  details: "Details",
  nextRuns: "Next runs",
  noRuns: "No runs are left.",
  lastRun: "Final run",
  movedFrom: "Moved from {time}",
  yourTime: "{time} your time",
  skip: "Skip",
  skipRun: "Skip {time}",
  more: "{n} more",
  runPeriod: "Run it",
  skipPeriod: "Skip it",
  exclusionsMove: "Exceptions move with their runs, to {dates}.",
} satisfies Record<string, Phrase>;

export type PhraseName = keyof typeof phrases;

/** The editor's wording. The scheduler speaks English, so its messages are replaced by their stable codes. */
export interface Words extends Record<PhraseName, Phrase> {
  /** By a warning's `code`. Without an entry, the scheduler's own message is shown. */
  warnings: Record<string, string>;
  /** By an error's `reason`, in the same way. */
  errors: Record<string, string>;
  /** In place of the scheduler's description, which an empty text hides. `form` is missing for a rule that is text. */
  description: string | ((english: string, form: Readonly<Form> | undefined) => string);
  /** The name that an IANA zone is listed under. */
  zoneName: (zone: string) => string;
}

/** The default wording. Its `warnings` and `errors` are those for which the scheduler's advice is meant for a programmer. */
export const english: Words = {
  ...phrases,
  warnings: { short_months_skipped: "Some months don’t have that day, so nothing runs in them." },
  errors: {
    rule_never_matches: "With these choices, the schedule would never run.",
    too_frequent: "That is more often than this schedule may run.",
    schedule_not_found: "This schedule has been deleted, so it can’t be changed.",
    missing_permission: "You don’t have permission to change this schedule.",
    take_over_first:
      "This would run the current period twice or not at all. Resume the imported schedule first, and then change it.",
    workspace_unavailable: "This workspace is not active, so its schedules can’t be changed.",
  },
  description: (text) => text,
  zoneName(zone) {
    const [city = "", ...regions] = zone.replaceAll("_", " ").split("/").reverse();
    // Etc/GMT+5 is five hours behind, so it must not be shown as GMT+5.
    return regions.length === 0 || regions[0] === "Etc" ? zone : `${city} (${regions.join(", ")})`;
  },
};

const ORDINALS: readonly PhraseName[] = ["nthDate", "nth", "nthLast"];

/** Says things in the host's words and the page's language, and in English where the host gave none. */
export class Wording {
  readonly words: Words;
  readonly locale: string;
  readonly #given: Partial<Words>;

  constructor(given: Partial<Words>, locale: string) {
    this.#given = given;
    this.locale = locale;
    this.words = {
      ...english,
      ...given,
      warnings: { ...english.warnings, ...given.warnings },
      errors: { ...english.errors, ...given.errors },
    };
  }

  /** `n` also chooses the plural form. */
  say(name: PhraseName, values: Record<string, string | number> = {}): string {
    const phrase = this.#given[name] ?? english[name];
    const language = this.#given[name] === undefined ? "en" : this.locale;
    const plural = (): Intl.LDMLPluralRule =>
      new Intl.PluralRules(language, { type: ORDINALS.includes(name) ? "ordinal" : "cardinal" }).select(
        Number(values.n),
      );
    const text = typeof phrase === "string" ? phrase : (phrase[plural()] ?? phrase.other);
    return text.replace(/\{(\w+)\}/g, (whole, key: string) => String(values[key] ?? whole));
  }

  weekday(day: Weekday, length: "short" | "long"): string {
    // 1 January 2024 was a Monday.
    return this.#format(Date.UTC(2024, 0, 1 + WEEKDAYS.indexOf(day)), "UTC", { weekday: length });
  }

  month(month: number, length: "short" | "long"): string {
    return this.#format(Date.UTC(2024, month - 1), "UTC", { month: length });
  }

  day(time: number, zone: string): string {
    return this.#format(time, zone, { weekday: "short", day: "numeric", month: "short", year: "numeric" });
  }

  clock(time: number, zone: string): string {
    return this.#format(time, zone, { timeStyle: timeStyleOf(time) });
  }

  moment(time: number, zone: string): string {
    return this.#format(time, zone, { dateStyle: "medium", timeStyle: timeStyleOf(time) });
  }

  stamp({ date, time, isUtc }: Stamp): string {
    const wall = Date.parse(`${date}T${time ?? "00:00"}Z`);
    if (time === undefined) return this.day(wall, "UTC");
    return this.moment(wall, "UTC") + (isUtc ? ` ${this.say("utc")}` : "");
  }

  list(items: string[]): string {
    return new Intl.ListFormat(this.locale).format(items);
  }

  #format(time: number, timeZone: string, options: Intl.DateTimeFormatOptions): string {
    return new Date(time).toLocaleString(this.locale, { ...options, timeZone, calendar: "gregory" });
  }
}

/** Seconds are shown only if there are any. */
function timeStyleOf(time: number): "short" | "medium" {
  return time % 60_000 === 0 ? "short" : "medium";
}

/** The page's language, in the viewer's own variant if they have one: `en` is `en-GB` for somebody in London. */
export function localeFor(lang: string): string {
  const tag = lang.replaceAll("_", "-");
  try {
    const [locale = navigator.language] = Intl.getCanonicalLocales(tag || []);
    return navigator.languages.find((own) => own.startsWith(`${locale}-`)) ?? locale;
  } catch {
    return navigator.language;
  }
}
