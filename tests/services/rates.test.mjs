import assert from 'node:assert/strict'
import { test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { describeInBothModes } from '../support/modes.mjs'
import { slowly, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

// A call is timed when this process gets to it, which can be later than it was sent.
const JITTER_MS = 250

const throttled = (seconds) => ({ status: 429, headers: { 'retry-after': seconds } })

describeInBothModes('rate limits', (deploy) => {
  test('20 URLs at rate = "5/s" all finish, over all workers never more than one over the rate', async (t) => {
    const service = await webService(t)
    const site = await deploy(t, { workers: 2, config: `[hosts."${service.authority}"]\nrate = "5/s"` })
    const requests = times(20, (number) => ({ url: service.url(`/${number}`) }))

    const began = Date.now()
    await site.hinted(await site.publish(requests))

    for (const request of requests) assert.equal((await site.record(request)).state, 'ready')
    const arrivals = service.calls.map(({ at }) => at - began)
    assert.equal(arrivals.length, 20)
    assert.ok(arrivals.slice(6).every((at, index) => at - arrivals[index] >= 1000 - JITTER_MS), `seven in a second: ${arrivals}`)
    assert.ok(arrivals.at(-1) >= 3000, `too soon: ${arrivals}`)
  })

  test("a host's concurrency setting caps the calls at once", async (t) => {
    const service = await webService(t, () => slowly(0.5, 'ok'))
    const site = await deploy(t, { config: '[hosts."127.0.0.1"]\nconcurrency = 3' })

    await site.hinted(await site.publish(times(12, (number) => ({ url: service.url(`/${number}`) }))))

    assert.deepEqual([service.calls.length, service.mostActive], [12, 3])
  })

  test('after 429 with Retry-After: 2 the host is left alone for 2 s and the request succeeds, while another host is served', async (t) => {
    const service = await webService(t, (call) => (call.number === 1 ? throttled(2) : 'ok'))
    const other = await webService(t, () => 'other', { host: '127.0.0.2' })
    const site = await deploy(t)
    const request = { url: service.url('/first') }

    const channels = await site.publish(request)
    await until('the 429', () => service.calls.length > 0)
    assert.equal((await site.fetch({ url: other.url() })).state, 'ready')
    await site.hinted([channels, await site.publish({ url: service.url('/second') })])

    const [refused, ...later] = service.calls
    assert.equal((await site.record(request)).state, 'ready')
    assert.equal(later.length, 2)
    for (const call of later) assert.ok(call.at - refused.at >= 1990, `${call.path} came after ${call.at - refused.at} ms`)
    assert.ok(other.calls[0].at <= later[0].at)
  })

  test('a pause that outlasts the timeout is rate_limited at once, however the service words it', async (t) => {
    const site = await deploy(t)
    const later = Date.now() + 600_000
    const refusals = [
      throttled(600),
      { status: 503, headers: { 'retry-after': new Date(later).toUTCString() } },
      { status: 403, headers: { 'x-ratelimit-remaining': 0, 'x-ratelimit-reset': Math.round(later / 1000) } },
      { status: 429, headers: { 'x-rate-limit-reset': Math.round(later / 1000) } },
      { status: 429, headers: { 'ratelimit-reset': 600 } },
    ]

    for (const [index, refusal] of refusals.entries()) {
      const service = await webService(t, () => refusal, { host: `127.0.0.${index + 1}` })
      for (const path of ['/first', '/second']) {
        assert.equal((await site.fetch({ url: service.url(path) })).error, 'rate_limited', JSON.stringify(refusal))
      }
      assert.equal(service.calls.length, 1, JSON.stringify(refusal))
    }
  })

  test("one user's exhausted token or credential does not pause other users", async (t) => {
    const service = await webService(t, ({ headers }) => (headers.authorization?.includes('exhausted') ? throttled(600) : 'ok'))
    const site = await deploy(t, {
      config: `[credentials.shared]\norigins = ["${service.origin}"]\nheaders = { authorization = { env = "TOKEN" } }`,
      env: { TOKEN: 'Bearer exhausted-credential' },
    })
    const as = (token, path) => ({ url: service.url(path), headers: { authorization: `Bearer ${token}` } })

    assert.equal((await site.fetch(as('exhausted', '/1'))).error, 'rate_limited')
    assert.equal((await site.fetch({ url: service.url('/2'), credential: 'shared' })).error, 'rate_limited')

    assert.equal((await site.fetch(as('fresh', '/3'))).state, 'ready')
    assert.equal((await site.fetch({ url: service.url('/4') })).state, 'ready')
    assert.equal((await site.fetch(as('exhausted', '/5'))).error, 'rate_limited')
    assert.deepEqual(service.calls.map(({ path }) => path), ['/1', '/2', '/3', '/4'])
  })
}, { concurrency: 2 })

test('a pause that one worker was told of holds on every worker', async (t) => {
  const service = await webService(t, () => throttled(600))
  const site = await deployment(t)
  await site.fetch({ url: service.url('/first') })

  await site.workers[0].kill('SIGTERM')
  await site.start('worker')

  assert.equal((await site.fetch({ url: service.url('/second') })).error, 'rate_limited')
  assert.equal(service.calls.length, 1)
})
