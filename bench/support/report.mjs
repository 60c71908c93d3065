// Rounds, medians and tables.
import fs from 'node:fs'
import os from 'node:os'
import { binary } from '../../tests/support/binary.mjs'

const HIGHER_IS_BETTER = ['perSecond']
const LOWER_IS_BETTER = ['cpuUs', 'peakMiB', 'connections', 'p50Ms', 'p99Ms', 'kiBPerSocket']
// A peer that skips the work would otherwise win on its cost.
const COMPARABLE_PERCENT = 99

export function quantile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))]
}

export const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]))

/** The figures that every run gives: the share of its requests that were done, and how many were not. */
export const tally = (done, total) => ({ donePercent: (100 * done) / total, lost: total - done })

// A median would hide a round that went wrong, so these are totals.
const TOTALS = ['lost', 'failed']

function summary(runs) {
  return mapValues(runs[0], (_, column) => {
    const values = runs.map((run) => run[column])
    return TOTALS.includes(column) ? values.reduce((a, b) => a + b) : quantile(values, 0.5)
  })
}

/** Runs each of `{ name: measure }` in turn, `rounds` times over, so that a slow spell of the machine falls on all. */
export async function medians(rounds, measures) {
  const runs = mapValues(measures, () => [])
  for (let round = 0; round < rounds; round++) {
    for (const [name, measure] of Object.entries(measures)) runs[name].push(await measure())
  }
  return mapValues(runs, summary)
}

/** Adds to `{ sidefetch, ...peers }` the rows that name each column's best peer and give Sidefetch's ratio to it. */
export function withRatios(rows) {
  const peers = Object.keys(rows).filter((name) => name !== 'sidefetch' && rows[name].donePercent >= COMPARABLE_PERCENT)
  if (peers.length === 0) return rows
  const [best, ratio] = [{}, {}]
  for (const column of [...HIGHER_IS_BETTER, ...LOWER_IS_BETTER].filter((each) => each in rows.sidefetch)) {
    const rising = peers.toSorted((a, b) => rows[a][column] - rows[b][column])
    best[column] = rising.at(HIGHER_IS_BETTER.includes(column) ? -1 : 0)
    ratio[column] = rows.sidefetch[column] / rows[best[column]][column]
  }
  return { ...rows, 'best peer': best, 'ratio to it': ratio }
}

function cell(value = '') {
  if (typeof value === 'string') return value
  if (!Number.isFinite(value)) return '-'
  return value.toLocaleString('en', Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 })
}

function markdown(rows) {
  const columns = [...new Set(Object.values(rows).flatMap(Object.keys))].filter((column) => !TOTALS.includes(column))
  const lines = [['', ...columns], ...Object.entries(rows).map(([name, row]) => [name, ...columns.map((column) => cell(row[column]))])]
  const widths = lines[0].map((_, index) => Math.max(...lines.map((line) => line[index].length)))
  lines.splice(1, 0, widths.map((width, index) => '-'.repeat(width - 1) + (index ? ':' : '-')))
  const pad = (text, index) => (index ? text.padStart(widths[index]) : text.padEnd(widths[0]))
  return lines.map((line) => `| ${line.map(pad).join(' | ')} |`).join('\n')
}

/** Prints tables as they are measured, and keeps them for `--json`. */
export class Report {
  #tables = {}
  #options
  #isSound = true

  constructor(options) {
    this.#options = options
    console.log(`${binary} on ${os.availableParallelism()} cores of ${os.cpus()[0].model}; rounds: ${options.rounds}`)
    if (options.scale !== 1) console.log(`Sizes are ${options.scale} times those described.`)
  }

  /** Losses in the rows named in `peers` are printed, but do not fail the suite. */
  table(title, about, rows, peers = []) {
    console.log(`\n${title}: ${about}\n\n${markdown(rows)}`)
    for (const [name, { lost, failed }] of Object.entries(rows)) {
      if (lost) console.log(`LOST (${name}): ${cell(lost)} requests were not done, over all rounds`)
      if (failed) console.log(`FAILED (${name}): ${cell(failed)} fetches failed, over all rounds`)
      if ((lost || failed) && !peers.includes(name)) this.#isSound = false
    }
    this.#tables[title] = rows
    if (this.#options.json) fs.writeFileSync(this.#options.json, JSON.stringify(this.#tables, null, 2))
  }

  /** Exits, which also stops the servers. */
  finish() {
    process.exit(this.#isSound ? 0 : 1)
  }
}
