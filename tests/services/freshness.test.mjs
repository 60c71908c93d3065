import assert from 'node:assert/strict'
import { test } from 'node:test'
import { describeInBothModes } from '../support/modes.mjs'
import { gate, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'

const secondsFresh = (record) => (record.fresh_until - record.fetched_at) / 1000
const expired = (body, headers) => ({ headers: { 'cache-control': 'max-age=0', ...headers }, body })

// Gives each reply in turn, and the last one from then on.
const inTurn = (...replies) => (call) => replies[Math.min(call.number, replies.length) - 1]

describeInBothModes('freshness', (deploy) => {
  test('a record is fresh for as long as Cache-Control or Expires says, else for 60 s', async (t) => {
    const cases = [
      [60, () => ({})],
      [300, () => ({ 'cache-control': 'max-age=300' })],
      [300, () => ({ 'cache-control': 'private, max-age=300' })],
      [200, () => ({ 'cache-control': 'max-age=300', age: 100 })],
      [600, () => ({ expires: new Date(Date.now() + 600_000).toUTCString() })],
      [0, () => ({ 'cache-control': 'no-store' })],
      [0, () => ({ 'cache-control': 'no-cache' })],
    ]
    const service = await webService(t, ({ path }) => ({ headers: cases[path.slice(1)][1]() }))
    const site = await deploy(t)

    for (const [index, [seconds, headers]] of cases.entries()) {
      const actual = secondsFresh(await site.fetch({ url: service.url(`/${index}`) }))
      // HTTP dates are whole seconds, and time in transit counts as age.
      assert.ok(Math.abs(actual - seconds) <= (seconds ? 5 : 0), `${actual} s for ${JSON.stringify(headers())}`)
    }
  })

  test("a fresh record is reused, unless it is older than the caller's ttl", async (t) => {
    const service = await webService(t, (call) => `answer ${call.number}`)
    const site = await deploy(t)
    const url = service.url()

    assert.equal((await site.fetch({ url })).body, 'answer 1')
    assert.equal((await site.fetch({ url })).body, 'answer 1')
    assert.equal((await site.fetch({ url, ttl: 0 })).body, 'answer 2')
  })

  for (const [validator, value, condition] of [
    ['etag', '"v1"', 'if-none-match'],
    ['last-modified', 'Mon, 01 Jan 2024 00:00:00 GMT', 'if-modified-since'],
  ]) {
    test(`a 304 renews a record that has ${validator}`, async (t) => {
      const notModified = { status: 304, headers: { 'cache-control': 'max-age=300' } }
      const service = await webService(t, inTurn(expired('unchanged', { [validator]: value, 'content-type': 'text/csv' }), notModified))
      const site = await deploy(t)

      const first = await site.fetch({ url: service.url() })
      const renewed = await site.fetch({ url: service.url() })

      assert.equal(service.calls[1].headers[condition], value)
      assert.deepEqual([renewed.state, renewed.status, renewed.body, renewed.headers['content-type']], ['ready', 200, 'unchanged', 'text/csv'])
      assert.ok(renewed.fetched_at > first.fetched_at)
      assert.ok(secondsFresh(renewed) > 290)
    })
  }

  test('a stale answer is shown at once and refreshed behind it', async (t) => {
    const refresh = gate()
    const service = await webService(t, inTurn(expired('old'), refresh))
    const site = await deploy(t, { gateways: 1, hints: 'pusher' })
    const request = { url: service.url(), stale: 300 }
    await site.fetch(request)

    const { status, json } = await site.api('/v1/fetch', { ...request, channel: 'refreshed' })
    assert.deepEqual([status, json.body, json.stale], [200, 'old', true])

    await until('the refresh', () => service.calls.length === 2)
    refresh.open('new')
    await site.hinted('refreshed')
    assert.equal((await site.record(request)).body, 'new')
  })

  test('a failed refresh keeps the stale answer and sets last_error', async (t) => {
    const service = await webService(t, inTurn(expired('good'), { status: 500, body: 'broken' }))
    const site = await deploy(t, { gateways: 1, hints: 'pusher' })
    const request = { url: service.url(), stale: 300 }
    const first = await site.fetch(request)

    const kept = await site.fetch(request)

    assert.deepEqual([kept.state, kept.body, kept.fetched_at], ['ready', 'good', first.fetched_at])
    assert.deepEqual([kept.last_error.error, kept.last_error.status], ['http_status', 500])
    const ask = async (stale) => (await site.api('/v1/fetch', { ...request, stale, asked_at: kept.last_error.at })).json
    const [lenient, strict] = [await ask(300), await ask(0)]
    assert.deepEqual([lenient.body, lenient.stale], ['good', true])
    assert.deepEqual([strict.state, strict.error], ['failed', 'http_status'])
    assert.equal(service.calls.length, 2)
  })

  test('a 404 is not a passing failure: it replaces the old answer', async (t) => {
    const service = await webService(t, inTurn(expired('good'), { status: 404 }))
    const site = await deploy(t)
    const request = { url: service.url(), stale: 300 }
    await site.fetch(request)

    const record = await site.fetch(request)

    assert.deepEqual([record.state, record.status], ['failed', 404])
  })

  test('with expect, an error inside a 200 is a failure and never replaces a good answer', async (t) => {
    const good = '{"status":"OK","page":{"count":2,"full":true}}'
    const service = await webService(t, inTurn(expired(good), '{"status":"OVER_QUERY_LIMIT"}', '<html>'))
    const site = await deploy(t)
    const request = { url: service.url(), stale: 300, expect: { '/status': 'OK', '/page/count': 2, '/page/full': true } }
    await site.fetch(request)

    const kept = await site.fetch(request)
    const neverGood = await site.fetch({ ...request, url: service.url('/other') })

    assert.deepEqual([kept.state, kept.body, kept.last_error.error], ['ready', good, 'unexpected_body'])
    assert.deepEqual([neverGood.state, neverGood.error], ['failed', 'unexpected_body'])
  })

  test('max_bytes keeps the start of a body without waiting for the rest', async (t) => {
    const service = await webService(t, ({ path }, response) => (path === '/short' ? 'short' : void response.write('0123456789'.repeat(100))))
    const site = await deploy(t)

    const cut = await site.fetch({ url: service.url('/endless'), max_bytes: 12 })
    const whole = await site.fetch({ url: service.url('/short'), max_bytes: 12 })

    assert.deepEqual([cut.state, cut.body, cut.truncated], ['ready', '012345678901', true])
    assert.deepEqual([whole.body, Boolean(whole.truncated)], ['short', false])
  })
})
