// Cases whose requests come through RabbitMQ.
import { batches, drain, quick, requests, warmUp } from '../support/load.mjs'
import { rabbitQueue } from '../support/queues.mjs'
import { subscribe } from '../support/sockets.mjs'
import { storeRecords } from './records.mjs'

// Opens the connections, which would otherwise weigh on the small size and hide growth.
const WARM_UP = 1000

/** A gateway, with sockets that listen on `channels`. */
async function addGateway(stage, channels) {
  const { port } = await stage.addSidefetch('gateway')
  for (const batch of batches(channels)) await subscribe(stage, port, batch, (channel) => stage.hints.note(channel))
}

/** Starts `workers`, their servers, and services with the options `web`. They hint by Pusher unless `byExchange`. */
export async function addWorkers(stage, { workers = 1, concurrency = 500, web, byExchange = false }) {
  await stage.addQueue(rabbitQueue)
  await Promise.all([stage.addMemcached(), stage.addWeb(web), byExchange || stage.addPusher()])
  stage.env.SIDEFETCH_CONCURRENCY = concurrency
  for (let started = 0; started < workers; started++) await stage.addSidefetch('worker')
}

/** Drains a backlog of `size`. With `hits`, every record is stored already. The rest of `setup` is for `addWorkers`. */
export async function backlog(stage, size, { hits = false, path = quick, warm = Math.min(size, WARM_UP), ...setup } = {}) {
  await addWorkers(stage, setup)
  const load = requests('page', size, stage.web.origins, path)
  const all = [...requests('warm', warm, stage.web.origins), ...load]
  if (hits) await storeRecords(stage, all)
  if (setup.byExchange) await addGateway(stage, all.map(({ channel }) => channel))
  await warmUp(stage, warm)
  return drain(stage, load)
}
