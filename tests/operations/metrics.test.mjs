import assert from 'node:assert/strict'
import fs from 'node:fs'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { root } from '../support/processes.mjs'
import { gate, webService } from '../support/service.mjs'
import { connect } from '../support/sockets.mjs'
import { times, until } from '../support/wait.mjs'

/** Each sample's value, by its name and labels without `sidefetch_`. */
async function samples(child) {
  const lines = (await child.metrics()).matchAll(/^sidefetch_(.+) (\S+)$/gm)
  return Object.fromEntries([...lines].map(([, series, value]) => [series, Number(value)]))
}

function assertReaches(child, expected) {
  return until(`the metrics of ${child.name}`, async () => {
    const all = await samples(child)
    assert.deepEqual(Object.fromEntries(Object.keys(expected).map((series) => [series, all[series]])), expected)
    return true
  })
}

describe('/metrics', { concurrency: true }, () => {
  test('it takes the secret as a bearer token or as a password, and nothing else', async (t) => {
    const site = await deployment(t, { gateways: 1 })
    const basic = (password) => `Basic ${btoa(`anyone:${password}`)}`
    const logins = [`Bearer ${site.secret}`, basic(site.secret), `Bearer ${site.secret}x`, basic(''), 'Bearer', '']

    for (const child of site.processes) {
      const responses = await Promise.all(logins.map((authorization) => fetch(`${child.url}/metrics`, { headers: { authorization } })))
      assert.deepEqual(responses.map(({ status }) => status), [200, 200, 401, 401, 401, 401])
      assert.deepEqual(await Promise.all(responses.map(async (response) => /sidefetch_/.test(await response.text()))), [true, true, false, false, false, false])
    }
  })

  test('a worker with no secret shows them to nobody', async (t) => {
    const site = await deployment(t, { env: { SIDEFETCH_SECRET: undefined } })

    for (const authorization of ['', 'Bearer ', `Basic ${btoa(':')}`]) {
      assert.equal((await fetch(`${site.workers[0].url}/metrics`, { headers: { authorization } })).status, 401)
    }
  })

  test("a worker's figures add up to what it was asked and what it did", async (t) => {
    const answer = gate()
    const service = await webService(t, (call) => (call.path === '/shared' ? answer : { status: 404 }))
    const site = await deployment(t)
    const [worker] = site.workers

    const channels = await site.publish(times(5, () => ({ url: service.url('/shared') })))
    await assertReaches(worker, { in_flight: 1, unacknowledged: 5, concurrency: 1000, requests_total: 0 })
    answer.open('ok')
    await site.hinted(channels)
    await site.fetch({ url: service.url('/missing') })
    await site.hinted(await site.publish({ url: service.url('/late'), asked_at: Date.now() - 10_000, timeout: 1 }))
    await site.broker.publish('not a request')

    await assertReaches(worker, {
      requests_total: 7,
      hints_total: 7,
      calls_total: 2,
      calls_saved_total: 4,
      late_total: 1,
      rejected_total: 1,
      failures_total: 1,
      'outcomes_total{outcome="ready"}': 1,
      'outcomes_total{outcome="http_status"}': 1,
      queue_wait_seconds_count: 2,
      fetch_seconds_count: 2,
      in_flight: 0,
      unacknowledged: 0,
      body_bytes: 0,
    })
  })

  test('an open breaker and a pause are counted', async (t) => {
    const failing = await webService(t, () => ({ status: 500 }))
    const limiting = await webService(t, () => ({ status: 429, headers: { 'retry-after': '600' } }))
    const site = await deployment(t)

    await site.hinted(await site.publish([{ url: limiting.url() }, ...times(15, (number) => ({ url: failing.url(`/${number}`) }))]))

    await assertReaches(site.workers[0], { breakers_open: 1, pauses_total: 1 })
  })

  test('a gateway reports its sockets, and the backlog while no worker runs', async (t) => {
    const [service, site] = [await webService(t), await deployment(t, { workers: 0, gateways: 1 })]
    const [gateway] = site.gateways
    const socket = await connect(t, gateway)
    await socket.subscribe('page')

    await site.publish([{ url: service.url(), channel: 'page' }, { url: service.url('/2') }, { url: service.url('/3') }])
    await assertReaches(gateway, { backlog: 3, backlog_parked: 0, sockets: 1, channels: 1, deliveries_total: 0 })

    await site.start('worker')
    await socket.next('poll')
    socket.ws.close()
    await assertReaches(gateway, { backlog: 0, sockets: 0, channels: 0, deliveries_total: 1 })
  })

  test('more hosts, URLs and channels add no series', async (t) => {
    const site = await deployment(t, { embedded: true })
    const services = await Promise.all(times(20, () => webService(t, (call) => ({ status: call.path === '/ok' ? 200 : 404 }))))
    async function seriesAfter(some) {
      await site.hinted(await site.publish(some.flatMap((service) => ['/ok', `/${service.port}`].map((path) => ({ url: service.url(path) })))))
      return Object.keys(await samples(site.workers[0])).sort()
    }

    const series = await seriesAfter(services.slice(0, 1))

    assert.deepEqual(await seriesAfter(services.slice(1)), series)
    assert.deepEqual(new Set(series.join().match(/\w+(?==")/g)), new Set(['le', 'outcome']))
  })

  test('the manual has every metric', async (t) => {
    const site = await deployment(t, { embedded: true })
    await site.fetch({ url: (await webService(t)).url() })
    const manual = fs.readFileSync(`${root}/docs/operations.md`, 'utf8')

    const types = [...(await site.workers[0].metrics()).matchAll(/^# TYPE sidefetch_(\w+) (\w+)$/gm)]

    assert.ok(types.length > 20)
    const names = types.map(([, name, type]) => (type === 'counter' ? `${name}_total` : name))
    assert.deepEqual(names.filter((name) => !manual.includes(`| \`${name}\` |`)), [])
  })
})
