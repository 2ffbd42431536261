import { median } from "./harness/statistics.ts";
import type { Results } from "./measurements.ts";
import { burstLabels } from "./report.ts";

const names = ["batch", "commit", "bullmq-row", "graphile-worker-row", "pg-boss-row", "dbos-row"] as const;
const [width, left, barSpace, rowHeight, top] = [720, 190, 450, 34, 48];

/** An SVG of the burst that writes a row for each run: a bar for each median, and a line from the least to the greatest. */
export function drawChart(results: Results, count: number): string {
  const rows = names
    .filter((name) => results[name].length > 0)
    .map((name) => ({ name, rates: results[name].map((each) => each.runsPerSecond) }));
  const scale = barSpace / Math.max(...rows.flatMap(({ rates }) => rates));
  const x = (rate: number): number => Math.round(left + rate * scale);
  const bars = rows.map(({ name, rates }, index) => {
    const y = top + index * rowHeight;
    const [least, middle, most] = [Math.min(...rates), median(rates), Math.max(...rates)];
    return `<text x="${left - 10}" y="${y + 16}" text-anchor="end">${burstLabels[name]}</text>
<rect x="${left}" y="${y}" width="${x(middle) - left}" height="22" fill="${burstLabels[name].startsWith("Tenure") ? "#1f6feb" : "#afb8c1"}"/>
<path d="M${x(least)} ${y + 11}H${x(most)}" stroke="#1f2328" stroke-width="2"/>
<text x="${x(most) + 8}" y="${y + 16}">${Math.round(middle).toLocaleString("en-US")}</text>`;
  });
  const height = top + rows.length * rowHeight + 4;
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="${width}" height="${height}" fill="#fff"/>
<text x="16" y="28" font-size="15" font-weight="bold">Runs per second, ${(count / 2).toLocaleString("en-US")} due at one instant, each writing a row</text>
${bars.join("\n")}
</svg>
`;
}
