// The queues that workers take requests from. Each is started on first use and lasts for the suite.
import net from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { Broker } from '../../tests/support/broker.mjs'
import { launch } from '../../tests/support/binary.mjs'
import { rabbitmq } from '../../tests/support/rabbitmq.mjs'
import { redis } from '../../tests/support/redis.mjs'

function shared(create) {
  let created
  return () => (created ??= create())
}

export const rabbitQueue = shared(async () => {
  const server = await rabbitmq()
  const broker = new Broker(server.url, 'sidefetch')
  // Asking after a missing queue closes a channel, so questions have a connection of their own.
  const inspector = new Broker(server.url, 'sidefetch')
  const channel = await broker.channel()
  return {
    pid: Number((await server.ctl('eval', 'list_to_integer(os:getpid()).')).trim()),
    env: { AMQP_URL: server.url },
    publish: (message) => channel.publish('sidefetch', 'request', Buffer.from(JSON.stringify(message))),
    flush: () => channel.waitForConfirms(),
    clear: () => broker.clear(),
    isConsumed: async () => (await inspector.queue('requests')).consumerCount > 0,
    length: async () => (await inspector.queue('requests')).messageCount,
  }
})

/** Sidefetch's queue and store on Redis. Requests go in through a gateway, which is not measured. */
export const redisQueue = shared(async () => {
  const server = await redis()
  const env = { SIDEFETCH_REDIS_URL: server.url, SIDEFETCH_STORE_SIZE: '2GiB', SIDEFETCH_QUEUE_LIMIT: 1_000_000 }
  const secret = 'the-secret-of-the-doorway'
  const gateway = await launch(['gateway'], { ...env, SIDEFETCH_SECRET: secret })
  await gateway.ready()
  const unsent = []
  let sending = Promise.resolve()
  async function send() {
    const call = { method: 'POST', headers: { authorization: `Bearer ${secret}` }, body: JSON.stringify(unsent.splice(0, 100)) }
    const response = await fetch(`${gateway.url}/v1/fetch`, call)
    const text = await response.text()
    if (response.status !== 202) throw new Error(`POST /v1/fetch gave ${response.status} ${text.slice(0, 200)}`)
  }
  return {
    pid: server.process.pid,
    env,
    publish(message) {
      if (unsent.push(message) % 100 === 1) sending = sending.then(send)
    },
    flush: () => sending,
    clear: () => server.command('FLUSHALL'),
    isConsumed: async () => (await server.command('ZCARD', 'sidefetch:queue:consumers')) > 0,
  }
})

export const sidekiqQueue = shared(async () => {
  const { port, process: server } = await redis()
  const socket = net.connect({ port, host: '127.0.0.1', noDelay: true }).resume()
  const send = (...words) => socket.write(`*${words.length}\r\n${words.map((word) => `$${word.length}\r\n${word}\r\n`).join('')}`)
  const job = ({ url, channel }) => ({ class: 'FetchJob', args: [url, channel], jid: channel, queue: 'default', retry: false })
  return {
    pid: server.pid,
    env: { REDIS_URL: `redis://127.0.0.1:${port}` },
    publish: (message) => send('LPUSH', 'queue:default', JSON.stringify(job(message))),
    flush: () => sleep(500),
    clear: () => send('FLUSHALL'),
    isConsumed: () => true,
  }
})
