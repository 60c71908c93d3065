// Runs Sidefetch alone along each of its paths, small and at ten times the size, to find what grows faster than its work.
import { readOptions, someOf } from './support/options.mjs'
import { Report, medians } from './support/report.mjs'
import { onStage } from './support/stage.mjs'
import { CASES } from './wide/cases.mjs'

const GROWING = ['peakMiB', 'perSecond', 'cpuUs']

const options = readOptions({ cases: someOf(CASES), rounds: { default: '1' } })

async function atTwoSizes({ size, measure }) {
  const at = (count) => () => onStage(options, async (stage) => ({ requests: count, ...(await measure(stage, count)) }))
  const count = options.scaled(size)
  const { small, large } = await medians(options.rounds, { small: at(count), large: at(10 * count) })
  return { small, large, growth: Object.fromEntries(GROWING.map((column) => [column, large[column] / small[column]])) }
}

const report = new Report(options)
for (const title of options.cases) {
  const chosen = CASES[title]
  const rows = chosen.size ? await atTwoSizes(chosen) : await medians(options.rounds, { sidefetch: () => chosen.run(options) })
  report.table(title, chosen.about, rows)
}
report.finish()
