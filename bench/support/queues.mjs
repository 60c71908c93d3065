// The queues that workers take requests from. Each is started on first use and lasts for the suite.
import net from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { Broker } from '../../tests/support/broker.mjs'
import { freePort, listening } from '../../tests/support/ports.mjs'
import { scratchDir, start } from '../../tests/support/processes.mjs'
import { rabbitmq } from '../../tests/support/rabbitmq.mjs'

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

export const sidekiqQueue = shared(async () => {
  const port = await freePort()
  const server = start(['redis-server', '--bind', '127.0.0.1', '--port', port, '--save', ''], { cwd: scratchDir('redis') })
  await server.until('Redis listens', () => listening(port))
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
