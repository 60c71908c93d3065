// Cases that ask more of one healthy host than a worker can hold at once.
import { setTimeout as sleep } from 'node:timers/promises'
import { pace } from '../../tests/support/wait.mjs'
import { preload, requests, warmUp } from '../support/load.mjs'
import { tally } from '../support/report.mjs'
import { onStage } from '../support/stage.mjs'
import { addWorkers, backlog } from './queued.mjs'

const ONE_HOST = { hosts: 1 }

export function burst(options) {
  const concurrency = 1000
  return onStage(options, async (stage) => {
    const figures = await backlog(stage, options.scaled(5000), { concurrency, web: ONE_HOST, warm: 1, path: (index) => `/1000/2048/${index}` })
    // Each call takes a second, so calls a second are also the mean number under way.
    return { ...figures, peakShare: stage.web.mostWaiting / concurrency, meanShare: figures.perSecond / concurrency }
  })
}

const CONCURRENCY = 200
const TIMEOUT_SECONDS = 2
const WINDOW_SECONDS = 10
// 0.5 to 1.5 s. With one delay for all, answers come in waves and a window's edge would decide the figure.
const aboutASecond = (index) => `/${500 + ((index * 617) % 1000)}/2048/${index}`

async function prepare(stage) {
  await addWorkers(stage, { concurrency: CONCURRENCY, web: ONE_HOST })
  await warmUp(stage, 1)
}

async function successesASecond(stage, afterSeconds) {
  const successes = () => stage.metric('outcomes_total\\{outcome="ready"\\}')
  await sleep(afterSeconds * 1000)
  const [before, began] = [await successes(), performance.now()]
  await sleep(WINDOW_SECONDS * 1000)
  return (1000 * ((await successes()) - before)) / (performance.now() - began)
}

/** What the worker gets done when there is always more to do and nobody gives up. */
async function capacityOf(stage) {
  const rampSeconds = 5
  await prepare(stage)
  await preload(stage, requests('page', CONCURRENCY * (rampSeconds + WINDOW_SECONDS + 2), stage.web.origins, aboutASecond))
  return successesASecond(stage, rampSeconds)
}

async function overloaded(stage, capacity) {
  // At 1.5 times capacity the wait grows by a second every three, so shedding has begun by then.
  const rampSeconds = 3 * TIMEOUT_SECONDS + 2
  const [offered, seconds] = [1.5 * capacity, rampSeconds + WINDOW_SECONDS]
  await prepare(stage)
  await stage.attach()
  const load = requests('page', Math.round(offered * seconds), stage.web.origins, aboutASecond)
  const publish = (request) => stage.queue.publish({ ...request, timeout: TIMEOUT_SECONDS, asked_at: Date.now() })
  const [successes] = await Promise.all([successesASecond(stage, rampSeconds), pace(load, seconds, publish)])
  await stage.hints.settle('page', load.length, 20)
  const [shed, failed] = [await stage.metric('late_total'), await stage.failed()]
  return { ...tally(stage.hints.of('page').size, load.length), capacity, offered, successes, ofCapacity: successes / capacity, shed, failed }
}

export async function overload(options) {
  const capacity = await onStage({ ...options, attach: undefined }, capacityOf)
  return onStage(options, (stage) => overloaded(stage, capacity))
}
