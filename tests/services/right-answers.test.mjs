import assert from 'node:assert/strict'
import { test } from 'node:test'
import { describeInBothModes } from '../support/modes.mjs'
import { gate, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'

const lifetime = (record) => record.fresh_until - record.fetched_at
const YEAR = { 'cache-control': 'max-age=31536000' }

describeInBothModes('nothing wrong is stored', (deploy) => {
  const withApi = (t, options) => deploy(t, { gateways: 1, hints: 'pusher', ...options })

  for (const [name, isRefresh] of [['first fetch', false], ['refresh', true]]) {
    test(`a ${name} that began before a forget does not answer after it, and its waiters are served`, async (t) => {
      const held = gate()
      let value = 'old'
      const service = await webService(t, async ({ number }) => {
        const seen = value
        if (number === (isRefresh ? 2 : 1)) await held
        return seen
      })
      const site = await withApi(t)
      const url = service.url()
      if (isRefresh) {
        const { fetched_at: at } = await site.fetch({ url })
        await until('a later moment', () => Date.now() > at)
      }
      const waiting = await site.publish({ url, ttl: 0 })
      await until('the call', () => service.active === 1)

      value = 'new'
      assert.equal((await site.api('/v1/forget', { url })).status, 200)
      held.open()
      await site.hinted(waiting)

      assert.equal((await site.api('/v1/fetch', { url, ttl: 3600 })).json.body, 'new')
      assert.equal(service.calls.length, isRefresh ? 3 : 2)
    })
  }

  test('a held call is served though a forget follows its fetch at once, and gives nothing that was forgotten meanwhile', async (t) => {
    const held = gate()
    const service = await webService(t, ({ path, number }) => (path === '/slow' ? held : `call ${number}`))
    const site = await withApi(t)
    const [stored, slow] = [{ url: service.url('/stored') }, { url: service.url('/slow'), channel: 'slow' }]
    await site.fetch(stored)
    let forgetting
    site.onHint = (channel) => channel === 'slow' && (forgetting ??= site.api('/v1/forget', slow))

    const waiting = site.api('/v1/fetch?wait=20', [stored, slow])
    await until('the slow call', () => service.active === 1)
    await site.api('/v1/forget', stored)
    // Long enough that the gateway looks at the record less often than the forget takes to follow it.
    await until('a second of waiting', () => Date.now() > service.calls[1].at + 1000)
    held.open('ok')

    const { json } = await waiting
    assert.deepEqual([json[0].state, json[0].forgotten_at > 0], ['pending', true])
    assert.ok(json[1].body === 'ok' || Date.now() < service.calls[1].at + 15_000, 'the call was held to its end')
    await until('the forget', () => forgetting)
  })

  test('a 304 that was not asked for does not replace a good answer', async (t) => {
    const service = await webService(t, ({ number }) => (number === 1 ? 'good' : { status: 304 }))
    const site = await deploy(t)
    const url = service.url()
    await site.fetch({ url })

    const kept = await until('the refresh', async () => (await site.fetch({ url, ttl: 0 })).last_error && site.record({ url }))

    assert.deepEqual([kept.body, kept.last_error.error], ['good', 'bad_response'])
  })

  test('an answer is fresh for the shortest lifetime among its redirects and itself', async (t) => {
    const hops = {
      '/no-store': [302, { 'cache-control': 'no-store' }], '/brief': [301, { 'cache-control': 'max-age=30' }], '/silent': [302, {}], '/permanent': [308, {}],
    }
    const service = await webService(t, ({ path, headers }) => {
      if (path === '/page') return { status: headers['if-none-match'] ? 304 : 200, headers: { ...YEAR, etag: '"1"' } }
      return { status: hops[path][0], headers: { ...hops[path][1], location: '/page' } }
    })
    const site = await deploy(t)

    const seconds = []
    for (const path of Object.keys(hops)) seconds.push(lifetime(await site.fetch({ url: service.url(path) })) / 1000)
    const renewed = await site.fetch({ url: service.url('/no-store') })

    assert.deepEqual(seconds, [0, 30, 60, 31_536_000])
    assert.deepEqual([service.calls.at(-1).headers['if-none-match'], lifetime(renewed)], ['"1"', 0])
  })

  test('an answer that RFC 9111 calls stale or not reusable is not fresh', async (t) => {
    const cases = [{ ...YEAR, vary: 'accept, *' }, { ...YEAR, age: 'old' }, { ...YEAR, age: '-5' }, { expires: 'Thu, 18 Aug 2050 02:01:18 AEST' }, { pragma: 'no-cache' }]
    const service = await webService(t, ({ path }) => ({ headers: cases[path.slice(1)] }))
    const site = await deploy(t)

    for (const [index, headers] of cases.entries()) {
      assert.equal(lifetime(await site.fetch({ url: service.url(`/${index}`) })), 0, JSON.stringify(headers))
    }
  })

  test("a service's stale-while-revalidate holds for a caller that gives no terms of its own", async (t) => {
    const service = await webService(t, ({ number }) => ({ headers: { 'cache-control': 'max-age=0, stale-while-revalidate=600' }, body: `${number}` }))
    const site = await withApi(t)
    const url = service.url()
    const first = await site.fetch({ url })
    await until('a later moment', () => Date.now() > first.fetched_at)

    for (const terms of [{ ttl: 0 }, { stale: 0 }]) assert.equal((await site.api('/v1/fetch?publish=false', { url, ...terms })).json.state, 'pending')
    const { json } = await site.api('/v1/fetch', { url })

    assert.deepEqual([json.body, json.stale, json.keep_until - json.fetched_at], ['1', true, 600_000])
    await until('the refresh', async () => (await site.record({ url })).body === '2')
  })

  test('a hit lengthens the life of its record, through the queue and through the API', async (t) => {
    const service = await webService(t, () => 'x'.repeat(100_000))
    const site = await withApi(t)
    const url = service.url()
    const { fetched_at: fetchedAt } = await site.fetch({ url })
    const isKeptFor = async (seconds) => (await site.record({ url })).keep_until === fetchedAt + seconds * 1000

    await site.publish({ url, ttl: 3600 })
    await until('an hour', () => isKeptFor(3600), 10)
    await site.api('/v1/fetch', { url, ttl: 3600, stale: 3600 })
    await until('two hours', () => isKeptFor(7200), 10)

    assert.deepEqual([(await site.record({ url })).body.length, service.calls.length], [100_000, 1])
  })

  test("a hit that lengthens a record's life does not cost a running refresh its answer", async (t) => {
    const held = gate()
    const service = await webService(t, ({ number }) => (number === 1 ? 'old' : held))
    const site = await withApi(t)
    const url = service.url()
    const first = await site.fetch({ url })
    await until('a later moment', () => Date.now() > first.fetched_at)
    const refresh = await site.publish({ url, ttl: 0 })
    await until('the refresh', () => service.calls.length === 2)

    await site.api('/v1/fetch', { url, ttl: 3600 })
    await until('the longer life', async () => (await site.record({ url })).keep_until > first.keep_until, 10)
    held.open('new')
    await site.hinted(refresh)

    const record = await site.record({ url })
    assert.deepEqual([record.body, record.keep_until, service.calls.length], ['new', first.fetched_at + 3_600_000, 2])
  })

  test('a 202 passes in seconds whatever the ttl, and leaves a good answer in place', async (t) => {
    let status = 202
    const service = await webService(t, () => ({ status, json: status === 202 ? {} : { total: 7 } }))
    const site = await withApi(t)
    const url = service.url()

    const computing = await site.fetch({ url, ttl: 3600 })
    assert.deepEqual([computing.state, computing.error, computing.status, computing.body], ['failed', 'http_status', 202, '{}'])
    status = 200
    await until('the answer', async () => (await site.api('/v1/fetch?wait=5', { url, ttl: 3600 })).json.status === 200, 15)
    status = 202
    const kept = await until('the refresh', async () => (await site.fetch({ url, ttl: 0 })).last_error && site.record({ url }))

    assert.deepEqual([kept.state, kept.body, kept.last_error.status], ['ready', '{"total":7}', 202])
  })

  test("a credential's settings stay in an answer, and its secrets leave it, however short", async (t) => {
    const service = await webService(t, ({ url }) => ({
      headers: { link: `<${url}&page=2>; rel="next"` },
      json: { due: '2022-11-28', units: 'imperial', plan: 'simple', tenant: 'acme-0001', region: 'the-north' },
    }))
    const site = await deploy(t, {
      config: `
        [credentials.api]
        origins = ["${service.origin}"]
        query = { key = "simple", units = "imperial" }
        [credentials.api.headers]
        accept = "application/json"
        x-github-api-version = "2022-11-28"
        x-tenant = { env = "TENANT", secret = false }
        x-region = { value = "the-north", secret = true }`,
      env: { TENANT: 'acme-0001' },
    })

    const { headers, body } = await site.fetch({ url: service.url(), credential: 'api' })

    assert.deepEqual([headers['content-type'], headers.link], ['application/json', '</?key=[redacted]&units=imperial&page=2>; rel="next"'])
    assert.deepEqual(JSON.parse(body), { due: '2022-11-28', units: 'imperial', plan: 'simple', tenant: 'acme-0001', region: '[redacted]' })
  })

  test('a file from the first release keeps its settings in an answer', async (t) => {
    const service = await webService(t, () => ({ json: { due: '2022-11-28' } }))
    const headers = 'headers = { authorization = "Bearer canary-0123", accept = "application/json", x-github-api-version = "2022-11-28" }'
    const site = await deploy(t, { config: `[credentials.api]\norigins = ["${service.origin}"]\n${headers}` })

    const record = await site.fetch({ url: service.url(), credential: 'api' })

    assert.deepEqual([record.headers['content-type'], record.body], ['application/json', '{"due":"2022-11-28"}'])
  })

  test("a page whose app's clock is ahead gets even a no-store answer, and the log names the clock", async (t) => {
    const service = await webService(t, () => ({ headers: { 'cache-control': 'no-store' }, body: 'ok' }))
    const site = await deploy(t)
    const askedAt = Date.now() + 3000

    const record = await site.fetch({ url: service.url(), asked_at: askedAt })

    assert.ok(record.fetched_at >= askedAt, `fetched ${askedAt - record.fetched_at} ms before it was asked for`)
    assert.ok(record.fetched_at <= Date.now() + 1000, 'other callers would take the record for newer than it is')
    await until('the warning', () => /clock is ahead/.test(site.log), 10)
  })
})
