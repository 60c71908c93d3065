// One run of one workload through one worker.
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Worker } from 'node:worker_threads'
import { drain, latency, preload, publishPaced, requests, warmUp } from '../support/load.mjs'
import { tls } from '../support/stage.mjs'

// Enough for the peers' JIT compilers, which would otherwise set the p99.
const PACED_WARM_UP = 4000
const JAMMING_MS = 3000

async function besideBulkyBodies(stage, load, { rate, bulkyRate }) {
  const thread = new Worker(new URL('bulky-service.mjs', import.meta.url), { workerData: tls })
  stage.after(() => thread.terminate())
  const [origins] = await once(thread, 'message')
  const count = Math.ceil((load.length / rate) * bulkyRate)
  const [first, ...bulky] = requests('bulky', count + 1, origins, (index) => `/0/6000000/${index}`)
  // The service builds its body on the first call.
  stage.queue.publish(first)
  await stage.hints.settle('bulky', 1, 30)

  const [figures] = await Promise.all([latency(stage, load, rate), publishPaced(stage, bulky, bulkyRate)])
  await stage.hints.settle('bulky', count + 1, 30)
  const bulkyBodies = stage.hints.of('bulky').size - 1
  return { ...figures, bulkyBodies, lost: figures.lost + count - bulkyBodies, failed: await stage.failed() }
}

export async function measure(stage, contender, workload, scaled) {
  const { concurrency, backlog, paced, rate, path, hung = 0, hungHosts = 0 } = workload
  await stage.addQueue(contender.queue)
  await Promise.all([contender.isItsOwnStore || stage.addMemcached(), stage.addWeb(), stage.addPusher()])
  stage.env.SIDEFETCH_CONCURRENCY = concurrency
  await contender.start(stage)
  await warmUp(stage, paced ? scaled(PACED_WARM_UP) : 1)

  const { origins } = stage.web
  const load = requests('page', scaled(backlog ?? paced), origins.slice(hungHosts), path)
  if (backlog) return drain(stage, load)

  await preload(stage, requests('hung', scaled(hung), origins.slice(0, hungHosts), (index) => `/600000/2048/${index}`))
  if (hung) await sleep(JAMMING_MS)
  return workload.bulkyRate ? besideBulkyBodies(stage, load, workload) : latency(stage, load, rate)
}
