// One run: a fresh deployment, a plan's trouble beside healthy traffic, the calm after it, and what was seen.
import { setTimeout as sleep } from 'node:timers/promises'
import { sidefetch } from '../support/binary.mjs'
import { until } from '../support/wait.mjs'
import { slowNames } from './ingredients.mjs'
import { remote } from './remote.mjs'
import { Stage } from './stage.mjs'

const [OWN_HOSTS, OWN_PER_SECOND] = [4, 40]
const SAMPLE_EVERY_MS = 200
// A call that was lost would end at its timeout of 60 s.
const HINT_PATIENCE_SECONDS = 70

// A binary without the setting would send thousands of made-up names to the machine's own resolver.
async function takesNameservers() {
  return (await sidefetch(['worker', '--help'])).stdout.includes('SIDEFETCH_NAMESERVERS')
}

// Samples until the returned function is called, which resolves to the peaks.
function watchPeaks(site) {
  const peaks = { workerMiB: 0, gatewayMiB: 0, unacknowledged: undefined }
  let isWatching = true
  async function sample() {
    for (const child of site.processes.filter(({ running }) => running)) {
      const role = site.workers.includes(child) ? 'workerMiB' : 'gatewayMiB'
      peaks[role] = Math.max(peaks[role], child.peakMiB())
    }
    for (const worker of site.workers) peaks.unacknowledged = Math.max(peaks.unacknowledged ?? 0, await worker.metric('sidefetch_unacknowledged'))
  }
  const watching = (async () => {
    // A process that is stalled or dead is reported as that.
    while (isWatching) await sleep(SAMPLE_EVERY_MS, undefined, { ref: false }).then(sample).catch(() => {})
  })()
  return async () => {
    isWatching = false
    await Promise.all([watching, sleep(SAMPLE_EVERY_MS)])
    return peaks
  }
}

async function countUnhinted({ site, hints, queued }) {
  const missing = () => queued.filter((channel) => !hints.heard.has(channel)).length
  const isAlive = () => site.processes.every(({ running }) => running)
  await hints.watch(queued).then(() => until('the last hints', () => missing() === 0 || !isAlive(), HINT_PATIENCE_SECONDS)).catch(() => {})
  return missing()
}

/**
 * Runs a plan on a back end, and resolves to what `judge` takes. All that it starts ends with `t`.
 * The trouble outlasts the last healthy request by up to `patience` seconds, so that the calm rescues none.
 */
export async function runPlan(t, backend, { seconds, changesAt, parts: planned }, { patience = 2 } = {}) {
  const hasNames = planned.some(([ingredient]) => ingredient === slowNames)
  const canResolve = hasNames && (await takesNameservers())
  const parts = planned.filter(([ingredient]) => ingredient !== slowNames || canResolve)
  const stage = new Stage(t, parts.length)
  const pages = remote(t, 'healthy-pages.mjs')
  if (hasNames && !canResolve) stage.faults.push('slow names were left out, since this binary has no SIDEFETCH_NAMESERVERS')

  await stage.deploy(backend, canResolve ? { SIDEFETCH_NAMESERVERS: await stage.sharedServices('nameserver') } : {})
  const { site } = stage
  const gateway = { url: site.url, secret: site.secret }
  const origins = await stage.healthyHosts(OWN_HOSTS)
  stage.streams.push({ name: 'own hosts', origins, perSecond: OWN_PER_SECOND })
  const starts = []
  for (const [ingredient, sizes, at = 0] of parts) starts.push({ name: ingredient.name, start: await ingredient(stage, sizes), at })
  await pages('warm', { gateway, origin: origins[0] })

  const peaks = watchPeaks(site)
  await pages('probe', site.processes.map(({ url }) => url))
  const sending = pages('send', { gateway, streams: stage.streams, seconds, patience })
  const troubles = starts.map(({ name, start, at }) => sleep(at * 1000).then(start).catch((error) => stage.faults.push(`${name}: ${error.message}`)))
  const samples = await sending
  await stage.endTrouble()
  await Promise.all(troubles)
  const unhinted = await countUnhinted(stage)

  const calls = [stage.calls, await stage.ownServices('calls'), await stage.sharedServices('calls')]
  return {
    samples,
    changesAt,
    ...(await pages('stalls')),
    ...(await peaks()),
    queued: stage.queued.length,
    refused: stage.refused,
    unhinted,
    calls: calls.reduce((sum, { total }) => sum + total, 0),
    repeated: calls.flatMap(({ repeated }) => repeated),
    faults: [...stage.faults, ...site.processes.filter(({ running }) => !running).map(({ name, log }) => `${name} died: ${log.slice(-300)}`)],
  }
}
