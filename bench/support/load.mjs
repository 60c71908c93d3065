// Putting requests through the workers on a stage, and timing them.
import { setTimeout as sleep } from 'node:timers/promises'
import { times, until } from '../../tests/support/wait.mjs'
import { quantile, tally } from './report.mjs'
import { cpuMeter, peakMiB } from './usage.mjs'

/** The path of a distinct 2 kB answer that comes at once. */
export const quick = (name) => `/0/2048/${name}`

/** `count` requests that take `origins` in turn, on the channels GROUP-0 and up. */
export function requests(group, count, origins, path = (index) => quick(`${group}-${index}`)) {
  return times(count, (index) => ({ url: origins[index % origins.length] + path(index), channel: `${group}-${index}` }))
}

/** `items` in runs of `size`. Pusher's limit of 100 channels a call is the usual one. */
export function batches(items, size = 100) {
  return times(Math.ceil(items.length / size), (index) => items.slice(index * size, (index + 1) * size))
}

export async function warmUp({ queue, web, hints }, count) {
  await until('the worker to consume', queue.isConsumed, 20)
  for (const request of requests('warm', count, web.origins)) queue.publish(request)
  await until('the warm-up', () => hints.of('warm').size === count, 60)
  web.calls = 0
}

/** Queues `backlog` while the processes are stopped, so that the speed of publishing is not measured. */
export async function preload(stage, backlog) {
  await stage.attach()
  for (const child of stage.processes) child.signal('SIGSTOP')
  for (const request of backlog) stage.queue.publish(request)
  await stage.queue.flush()
  for (const child of stage.processes) child.signal('SIGCONT')
}

async function commonFigures(stage, done, total) {
  const { calls, connections } = stage.web
  return { ...tally(done, total), calls, connections, peakMiB: peakMiB(stage.processes), failed: await stage.failed() }
}

/** Throughput and CPU over a `backlog` of the group `page`. */
export async function drain(stage, backlog) {
  await preload(stage, backlog)
  const [own, others, began] = [cpuMeter(stage.processes), cpuMeter([...stage.servers, process]), performance.now()]
  await stage.hints.settle('page', backlog.length, 40)

  const hinted = [...stage.hints.of('page').values()]
  const [cpuUs, othersUs] = [own() / hinted.length, others() / hinted.length]
  const perSecond = (1000 * hinted.length) / (hinted.at(-1) - began)
  return { ...(await commonFigures(stage, hinted.length, backlog.length)), perSecond, cpuUs, othersUs }
}

/** Publishes `rate` of `load` a second, and resolves to when each went. */
export async function publishPaced({ queue }, load, rate) {
  const [began, sent] = [performance.now(), []]
  for (const [index, request] of load.entries()) {
    await sleep(began + (index * 1000) / rate - performance.now())
    sent.push(performance.now())
    queue.publish(request)
  }
  return sent
}

/** The time from publishing to the hint, over a `load` of the group `page`. A lost request takes for ever. */
export async function latency(stage, load, rate) {
  const sent = await publishPaced(stage, load, rate)
  await stage.hints.settle('page', load.length, 5)

  const hinted = stage.hints.of('page')
  const delays = load.map(({ channel }, index) => (hinted.get(channel) ?? Infinity) - sent[index])
  return { ...(await commonFigures(stage, hinted.size, load.length)), p50Ms: quantile(delays, 0.5), p99Ms: quantile(delays, 0.99) }
}
