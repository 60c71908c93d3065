// The back ends that a soak can be on: their servers, and how requests go in and hints and records come out.
import { setTimeout as sleep } from 'node:timers/promises'
import amqp from 'amqplib'
import { Broker } from '../support/broker.mjs'
import { memcached } from '../support/memcached.mjs'
import { scratchDir } from '../support/processes.mjs'
import { pusherApi } from '../support/pusher.mjs'
import { rabbitmq } from '../support/rabbitmq.mjs'
import { decodeAnswer, decodeRecord, recordKey } from '../support/records.mjs'
import { redis } from '../support/redis.mjs'
import { until } from '../support/wait.mjs'

export const NAMESPACE = 'soak'

const API_BATCH = 100
const FIVE_PROCESSES = ['worker', 'worker', 'worker', 'gateway', 'gateway']
// Room for every request and record, so that none is refused or evicted.
const ROOM = { SIDEFETCH_QUEUE_LIMIT: 1_000_000, SIDEFETCH_STORE_SIZE: '4GiB' }

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0)

async function recordsIn(store, entries) {
  const keys = entries.map(({ request }) => recordKey(NAMESPACE, request))
  const values = await until('the store to answer', () => store.getMany(keys), 120)
  return keys.map((key) => values.get(key) && decodeRecord(values.get(key)))
}

// One call at a time, for all that waits. In an outage, a call for each try would starve this process's proxies and services.
function apiPublisher() {
  const unsent = []
  let [isSending, calls] = [false, 0]
  async function send({ gateways }) {
    for (isSending = true; unsent.length > 0; ) {
      const batch = unsent.splice(0, API_BATCH)
      const { status, json } = await gateways[calls++ % gateways.length].post('/v1/fetch', batch.map(({ request }) => request)).catch(() => ({}))
      if (status === 200 || status === 202) {
        batch.forEach(({ resolve }, index) => resolve(json[index].state === 'pending' ? undefined : decodeAnswer(json[index])))
      } else {
        batch.forEach(({ reject }) => reject(new Error(`POST /v1/fetch gave ${status ?? 'no answer'}`)))
      }
      await sleep(status < 300 ? 10 : 100)
    }
    isSending = false
  }
  return (fleet, { request }) =>
    new Promise((resolve, reject) => {
      unsent.push({ request, resolve, reject })
      if (!isSending) send(fleet)
    })
}

async function listenOnRabbit(url, hear) {
  const again = () => sleep(200).then(() => listenOnRabbit(url, hear)).catch(again)
  const connection = await amqp.connect(url, { noDelay: true })
  connection.on('error', () => {})
  try {
    const channel = (await connection.createChannel()).on('error', () => {})
    // Hints are transient, but a quorum queue keeps them through a restart. So one that is missing was never sent.
    await channel.assertQueue('witness', { durable: true, arguments: { 'x-queue-type': 'quorum' } })
    await channel.bindQueue('witness', `${NAMESPACE}.hints`, '')
    await channel.prefetch(2000)
    await channel.consume('witness', (message) => {
      if (!message) return
      hear(JSON.parse(message.content).channel)
      channel.ack(message)
    })
  } catch (error) {
    await connection.close().catch(() => {})
    throw error
  }
  connection.once('close', again)
}

/**
 * Each starts its servers, and gives:
 *
 * - `roles`, the processes to run; `servers`, by name; and `env(ports)`, given the ports of a process's proxies to those.
 * - `publish(fleet, entry)`, which resolves once the request is taken, to its record if one answered at once.
 * - `listen(hear)`, which calls `hear` with each hinted channel, and `records(fleet, entries)`. No proxy disturbs either.
 * - `backlog(fleet)`, the requests in the queue, with the unacknowledged.
 */
export const BACKENDS = {
  async rabbit() {
    const [rabbit, store] = await Promise.all([rabbitmq(), memcached({ args: ['-m', 4096] })])
    const broker = new Broker(rabbit.url, NAMESPACE)
    return {
      roles: FIVE_PROCESSES,
      servers: { RabbitMQ: rabbit, memcached: store },
      env: (ports) => ({ AMQP_URL: `amqp://guest:guest@127.0.0.1:${ports.RabbitMQ}/%2f`, MEMCACHE_SERVERS: `127.0.0.1:${ports.memcached}` }),
      publish: (_, { request }) => broker.publish(request),
      listen: (hear) => listenOnRabbit(rabbit.url, hear),
      records: (_, entries) => recordsIn(store, entries),
      async backlog() {
        const queues = JSON.parse(await rabbit.ctl('list_queues', 'name', 'messages', '--formatter', 'json'))
        return sum(queues.filter(({ name }) => name.startsWith(`${NAMESPACE}.`)).map(({ messages }) => messages))
      },
    }
  },

  async redis() {
    const server = await redis({ args: ['--appendonly', 'yes', '--appendfsync', 'always'] })
    const lengths = async (command, pattern) => {
      const keys = await server.keys(`${NAMESPACE}:queue:${pattern}`)
      return sum(await Promise.all(keys.map((key) => server.command(command, key))))
    }
    return {
      roles: FIVE_PROCESSES,
      servers: { Redis: server },
      env: (ports) => ({ SIDEFETCH_REDIS_URL: `redis://127.0.0.1:${ports.Redis}`, ...ROOM }),
      publish: apiPublisher(),
      listen: (hear) => server.subscribe(`${NAMESPACE}:0:hints`, (message) => hear(JSON.parse(message).channel)),
      records: (_, entries) => recordsIn(server, entries),
      backlog: async () => (await lengths('LLEN', 'requests')) + (await lengths('LLEN', 'lane:?')) + (await lengths('HLEN', 'held:*')),
    }
  },

  // Its own sockets die with it, so its hints go to a Pusher API that does not.
  async file() {
    let hear
    const pusher = await pusherApi({ after() {} }, (channel) => hear(channel))
    const env = { SIDEFETCH_DATA: `${scratchDir('data')}/sidefetch.data`, PUSHER_URL: pusher.pusherUrl, ...ROOM }
    return {
      roles: ['serve'],
      servers: {},
      env: () => env,
      publish: apiPublisher(),
      listen: (listener) => void (hear = listener),
      async records({ gateways: [serve] }, entries) {
        const questions = entries.map(({ request, sentAt }) => ({ ...request, asked_at: sentAt }))
        const ask = async () => (await serve.post('/v1/fetch?publish=false', questions)).json.map((answer) => answer.state !== 'pending' && decodeAnswer(answer))
        return until('the process to answer', ask, 120)
      },
      backlog: async ({ gateways: [{ process }] }) => sum(await Promise.all(['backlog', 'backlog_parked', 'unacknowledged'].map((name) => process.metric(`sidefetch_${name}`)))),
    }
  },
}
