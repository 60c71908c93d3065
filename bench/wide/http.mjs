// Cases whose requests come over HTTP: POST /v1/fetch and long polls.
import http from 'node:http'
import { json } from 'node:stream/consumers'
import { Pool } from 'undici'
import { scratchDir } from '../../tests/support/processes.mjs'
import { times, until } from '../../tests/support/wait.mjs'
import { batches, requests } from '../support/load.mjs'
import { rabbitQueue } from '../support/queues.mjs'
import { tally } from '../support/report.mjs'
import { trigger } from '../support/sockets.mjs'
import { APP } from '../support/stage.mjs'
import { cpuMeter, peakMiB } from '../support/usage.mjs'
import { storeRecords } from './records.mjs'

const WARM_UP = 500
// Few enough for the listener's backlog.
const POLLS_OPENED_AT_ONCE = 100

/** The cost of `work`, which resolves to how many of `total` requests it got done. */
async function timed(stage, total, work) {
  await stage.attach()
  const [own, others, began] = [cpuMeter(stage.processes), cpuMeter([...stage.servers, process]), performance.now()]
  const done = await work()
  const perSecond = (1000 * done) / (performance.now() - began)
  return { ...tally(done, total), peakMiB: peakMiB(stage.processes), perSecond, cpuUs: own() / done, othersUs: others() / done }
}

/** Times `load`, sent `each` to a call by `callers` at once. A request is done if its answer has the `state`. */
async function callApi(stage, gateway, load, { each, callers, query = '', state }) {
  const pool = new Pool(gateway.url, { connections: callers, headersTimeout: 30_000 })
  stage.after(() => pool.destroy())
  const call = { method: 'POST', path: `/v1/fetch${query}`, headers: { authorization: `Bearer ${APP.secret}`, 'content-type': 'application/json' } }

  async function send(all) {
    const unsent = batches(all, each).values()
    let done = 0
    await Promise.all(times(callers, async () => {
      for (const batch of unsent) {
        const { body } = await pool.request({ ...call, body: JSON.stringify(each === 1 ? batch[0] : batch) })
        const answers = [await body.json()].flat()
        done += answers.filter((answer) => answer.state === state).length
      }
    }))
    return done
  }

  await send(load.warm)
  return timed(stage, load.pages.length, () => send(load.pages))
}

const loadFor = ({ web }, size) => ({ warm: requests('warm', Math.min(size, WARM_UP), web.origins), pages: requests('page', size, web.origins) })

/** A gateway with no worker behind it, so that only looking up and queueing are measured. */
export async function api(stage, size, { each, hits }) {
  await stage.addQueue(rabbitQueue)
  await Promise.all([stage.addMemcached(), stage.addWeb()])
  const gateway = await stage.addSidefetch('gateway')
  const load = loadFor(stage, size)
  if (hits) await storeRecords(stage, [...load.warm, ...load.pages])
  const figures = await callApi(stage, gateway, load, { each, callers: each === 1 ? 32 : 4, state: hits ? 'ready' : 'pending' })
  if (hits) return figures
  // "Pending" promises that the request was queued.
  const queued = (await stage.queue.length()) - load.warm.length
  return { ...figures, ...tally(Math.min(size - figures.lost, queued), size) }
}

export async function embedded(stage, size, { onFile } = {}) {
  if (onFile) stage.env.SIDEFETCH_DATA = `${scratchDir('data')}/sidefetch.data`
  await stage.addWeb()
  const server = await stage.addSidefetch('serve')
  const figures = await callApi(stage, server, loadFor(stage, size), { each: 100, callers: 5, query: '?wait=20', state: 'ready' })
  return { ...figures, failed: await stage.failed() }
}

/** Holds `size` polls at once, each on a connection of its own, and then hints them. */
export async function longPolls(stage, size) {
  const server = await stage.addSidefetch('serve')
  const channels = times(size, (index) => `page-${index}`)
  const isHinted = (channel) => new Promise((resolve, reject) => {
    http.get(`${server.url}/poll/${APP.key}/${channel}`, { agent: false }, resolve).on('error', reject)
  }).then(json).then((answer) => answer.poll === true, () => false)

  return timed(stage, size, async () => {
    const polls = []
    for (const batch of batches(channels, POLLS_OPENED_AT_ONCE)) {
      polls.push(...batch.map(isHinted))
      await until(`${polls.length} polls to be held`, async () => (await stage.metric('sockets')) >= polls.length)
    }
    await trigger(server.port, channels)
    return (await Promise.all(polls)).filter(Boolean).length
  })
}
