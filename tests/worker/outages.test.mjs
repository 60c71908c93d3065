import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { deployment } from '../support/deployment.mjs'
import { rabbitmq } from '../support/rabbitmq.mjs'
import { slowly, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

const MOST_REQUESTS = 5000

// Runs `outage` under 25 requests a second. Resolves to the ledger: each request that RabbitMQ confirmed.
async function underLoad(t, site, outage) {
  const service = await webService(t, (call) => slowly(0.5, call.path))
  const ledger = []
  let loading = true
  const load = (async () => {
    for (let number = 0; loading && number < MOST_REQUESTS; number++) {
      const request = { url: service.url(`/${number}`), channel: `load-${number}`, timeout: 600, ttl: 600 }
      // What the broker did not confirm was never promised.
      await Promise.all([site.publish(request).then(() => ledger.push(request), () => {}), sleep(40)])
    }
  })()
  try {
    await until('work to flow', () => site.hints.size >= 10)
    await outage()
    const sent = ledger.length
    await until('requests after the outage', () => ledger.length >= sent + 20)
  } finally {
    loading = false
    await load
  }
  await site.hinted(ledger.map(({ channel }) => channel), 60)
  return ledger
}

async function assertStored(site, ledger) {
  for (const request of ledger) assert.equal((await site.record(request))?.body, new URL(request.url).pathname)
}

const untilNotReady = (worker) => until('the worker to be not ready', async () => (await worker.status('/readyz')) === 503)

describe('work resumes by itself', { concurrency: true }, () => {
  test('RabbitMQ restarted under load loses no persistent message', async (t) => {
    const server = await rabbitmq()
    t.after(server.close)
    const site = await deployment(t, { workers: 2, amqpUrl: server.url })

    const ledger = await underLoad(t, site, async () => {
      await server.stop()
      await untilNotReady(site.workers[0])
      assert.equal(await site.workers[0].status('/healthz'), 200)
      await server.start()
    })

    await assertStored(site, ledger)
    await Promise.all(site.workers.map((worker) => worker.ready()))
    await until('every message to be acknowledged', async () => {
      const queues = JSON.parse(await server.ctl('list_queues', 'name', 'messages', '--formatter', 'json'))
      return queues.length > 0 && queues.every(({ messages }) => messages === 0)
    })
  })

  test('memcached restarted under load loses no message', async (t) => {
    const site = await deployment(t, { workers: 2 })
    let hintedBefore

    const ledger = await underLoad(t, site, async () => {
      await site.memcached.stop()
      await Promise.all([untilNotReady(site.workers[0]), sleep(3000)])
      hintedBefore = new Set(site.hints.keys())
      await site.memcached.start()
    })

    // The restart emptied the store, so only later hints can still find their records.
    await assertStored(site, ledger.filter(({ channel }) => !hintedBefore.has(channel)))
    await site.workers[0].ready()
  })

  test('without memcached a worker hints nothing, and serves what it held once memcached is back', async (t) => {
    const service = await webService(t)
    const site = await deployment(t)
    const request = { url: service.url('/held') }
    await site.memcached.stop()

    const channels = await site.publish(request)
    await Promise.all([untilNotReady(site.workers[0]), sleep(2000)])
    assert.equal(site.hints.size, 0)
    await site.memcached.start()

    await site.hinted(channels)
    assert.equal((await site.record(request)).state, 'ready')
  })

  test('the Pusher API down for 3 s under load loses no hint', async (t) => {
    const site = await deployment(t, { workers: 2 })

    const ledger = await underLoad(t, site, async () => {
      site.pusher.stop()
      await sleep(3000)
      await site.pusher.start()
    })

    await assertStored(site, ledger)
  })

  test('a long Pusher outage does not stop fetching, and hints resume after it', async (t) => {
    const service = await webService(t)
    const site = await deployment(t, { env: { SIDEFETCH_CONCURRENCY: '20' } })
    site.pusher.stop()

    // Were every window held for its 5 s of tries, these would take over a minute.
    const requests = times(400, (number) => ({ url: service.url(`/${number}`), timeout: 600 }))
    await site.publish(requests)
    await until('every fetch', () => service.calls.length === requests.length, 45)
    await until('every acknowledgement', async () => (await site.workers[0].metric('sidefetch_unacknowledged')) === 0)
    assert.equal((await site.record(requests.at(-1))).state, 'ready')

    await site.pusher.start()
    await until('hints to resume', async () => {
      await site.publish({ ...requests[0], channel: 'after-the-outage' })
      return site.hints.has('after-the-outage')
    })
  })

  test('a deleted queue is declared again', async (t) => {
    const service = await webService(t)
    const site = await deployment(t)
    const channel = await site.broker.channel()

    await channel.deleteQueue(`${site.namespace}.requests`)
    await until('the queue to be consumed again', async () => (await site.broker.queue('requests')).consumerCount === 1)

    assert.equal((await site.fetch({ url: service.url() })).state, 'ready')
  })

  test('a worker that starts before memcached waits for it', async (t) => {
    const service = await webService(t)
    const site = await deployment(t, { workers: 0 })
    await site.memcached.stop()

    const worker = await site.start('worker', { ready: false })
    await untilNotReady(worker)
    await site.memcached.start()
    await worker.ready()

    assert.equal((await site.fetch({ url: service.url() })).state, 'ready')
  })
})
