// The lines that every run must keep, and its figures.

const SETTLING_SECONDS = 5
const DEFAULT_CONCURRENCY = 1000

/** The promises: `share` of healthy requests within `startingMs`, and once settled within `settledMs` of their service's own time. */
export const PROMISED = { share: 0.99, startingMs: 2000, settledMs: 100, stallMs: 100, MiB: 400 }

function tally(names) {
  return [...new Set(names)].map((name) => `${names.filter((each) => each === name).length} ${name}`).join(', ')
}

function timeliness(label, samples, delay, limitMs, share) {
  const delayOf = (sample) => (sample.fault ? Infinity : delay(sample))
  const late = samples.filter((sample) => delayOf(sample) > limitMs)
  const percentile = samples.map(delayOf).sort((a, b) => a - b)[Math.ceil(samples.length * share) - 1]
  const shown = Number.isFinite(percentile) ? `${Math.round(percentile)}ms` : 'never'
  return {
    figure: `${label} ${samples.length - late.length}/${samples.length} p${Math.round(share * 100)} ${shown}`,
    isKept: percentile <= limitMs,
    why: `${label}, not within ${limitMs} ms: ${tally(late.map(({ stream, fault = 'late' }) => `${fault} (${stream})`))}`,
  }
}

/** Gives a run's `figures` as one line, with `!` on each that breaks a limit, and a sentence for each that is `broken`. */
export function judge(run, limits = PROMISED) {
  const isStarting = ({ at }) => [0, run.changesAt].some((from) => at >= from && at < from + SETTLING_SECONDS)
  const peaks = [run.workerMiB, run.gatewayMiB].filter(Boolean).map(Math.ceil)
  const wrong = run.samples.filter(({ fault }) => fault === 'wrong_body').length
  const lines = [
    timeliness('starting', run.samples.filter(isStarting), ({ ms }) => ms, limits.startingMs, limits.share),
    timeliness('settled', run.samples.filter((sample) => !isStarting(sample)), ({ ms, ownMs }) => ms - ownMs, limits.settledMs, limits.share),
    { figure: `MiB ${peaks.join('+')}`, isKept: peaks.length > 0 && Math.max(...peaks) <= limits.MiB, why: `a process passed ${limits.MiB} MiB` },
    { figure: `stall ${Math.round(run.stallMs)}ms`, isKept: run.stallMs <= limits.stallMs, why: `/healthz took over ${limits.stallMs} ms` },
    {
      figure: `hinted ${run.queued - run.unhinted}/${run.queued}${run.refused ? ` (${run.refused} refused)` : ''}`,
      isKept: run.unhinted === 0,
      why: `${run.unhinted} bad requests got no hint`,
    },
    {
      figure: `repeats ${run.repeated.length}/${run.calls}`,
      isKept: run.repeated.length === 0,
      why: `${run.repeated.length} calls were repeated for no fault, such as ${run.repeated[0]}`,
    },
    { figure: `unacked ${run.unacknowledged}`, isKept: run.unacknowledged <= DEFAULT_CONCURRENCY, why: `a worker held ${run.unacknowledged} messages` },
  ]
  return {
    figures: [...lines.map(({ figure, isKept }) => (isKept ? figure : `!${figure}`)), `lag ${Math.round(run.lagMs)}ms`].join(' | '),
    broken: [...lines.filter(({ isKept }) => !isKept).map(({ why }) => why), ...(wrong ? [`${wrong} wrong bodies`] : []), ...run.faults],
  }
}
