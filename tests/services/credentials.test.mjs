import assert from 'node:assert/strict'
import { test } from 'node:test'
import { describeInBothModes } from '../support/modes.mjs'
import { slowly, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

const textOf = (record) => JSON.stringify({ ...record, bytes: undefined })

const withMapsCredential = (service) => ({
  env: { MAPS_AUTHORIZATION: 'Bearer canary-header-0123', MAPS_KEY: 'canary-query-0123', SIDEFETCH_LOG: 'trace' },
  config: `
    [credentials.maps]
    origins = ["${service.origin}"]
    headers = { authorization = { env = "MAPS_AUTHORIZATION" } }
    query = { key = { env = "MAPS_KEY" } }`,
})

// An API and its token endpoint. Tokens live for `lifetime` seconds, or until they are taken out of `expiries`.
async function carrier(t, lifetime) {
  const world = { lifetime, expiries: new Map(), refused: 0 }
  world.issuer = await webService(t, (call) => {
    const token = `canary-token-${call.number}-0123`
    world.expiries.set(`Bearer ${token}`, Date.now() + world.lifetime * 1000)
    // Slow enough that requests pile up behind one refresh.
    return slowly(0.3, { json: { access_token: token, token_type: 'Bearer', expires_in: world.lifetime } })
  })
  world.api = await webService(t, ({ headers }) => {
    if (world.expiries.get(headers.authorization) > Date.now()) return `signed in with ${headers.authorization}`
    world.refused++
    return { status: 401 }
  })
  world.requests = (name, count) => times(count, (number) => ({ url: world.api.url(`/${name}/${number}`), credential: 'carrier' }))
  world.options = {
    workers: 2,
    env: { SHIP_ID: 'shop', SHIP_SECRET: 'canary-secret-0123', SIDEFETCH_LOG: 'debug' },
    config: `
      [credentials.carrier]
      origins = ["${world.api.origin}"]
      oauth2 = { token_url = "${world.issuer.url('/token')}", client_id = { env = "SHIP_ID" }, client_secret = { env = "SHIP_SECRET" } }`,
  }
  return world
}

async function assertOneRefreshAWorker(site, world) {
  const before = world.issuer.calls.length
  const requests = world.requests('later', 50)

  await site.hinted(await site.publish(requests))

  const refreshes = world.issuer.calls.length - before
  assert.ok(refreshes >= 1 && refreshes <= site.workers.length, `${refreshes} refreshes`)
  for (const request of requests) {
    const record = await site.record(request)
    assert.equal(record.state, 'ready')
    assert.doesNotMatch(textOf(record), /canary/)
  }
  assert.ok(!site.log.includes('canary'), 'a secret is in the log')
}

describeInBothModes('credentials', (deploy) => {
  test("a credential's header and query parameter are sent only for a request that names it", async (t) => {
    const service = await webService(t)
    const site = await deploy(t, withMapsCredential(service))
    const url = service.url('/geocode?q=x%2Cy')

    await site.fetch({ url, credential: 'maps' })
    await site.fetch({ url })

    assert.deepEqual(service.calls.map((call) => [call.url, call.headers.authorization]), [
      ['/geocode?q=x%2Cy&key=canary-query-0123', 'Bearer canary-header-0123'],
      ['/geocode?q=x%2Cy', undefined],
    ])
  })

  test('a credential is refused for another origin, as is one that does not exist', async (t) => {
    const [service, other] = [await webService(t), await webService(t)]
    const site = await deploy(t, withMapsCredential(service))

    for (const url of [other.url(), `http://localhost:${service.port}/`, `http://${service.authority}@${other.authority}/`]) {
      assert.equal((await site.fetch({ url, credential: 'maps' })).error, 'invalid_request', url)
    }
    assert.equal((await site.fetch({ url: service.url(), credential: 'unknown' })).error, 'invalid_request')
    assert.equal(service.connections + other.connections, 0)
  })

  test('a credential is not sent on across a redirect', async (t) => {
    const other = await webService(t)
    const service = await webService(t, () => ({ status: 302, headers: { location: other.url('/landing') } }))
    const site = await deploy(t, withMapsCredential(service))

    assert.equal((await site.fetch({ url: service.url(), credential: 'maps' })).state, 'ready')

    assert.equal(other.calls.length, 1)
    assert.doesNotMatch(JSON.stringify(other.calls), /canary/)
  })

  test('a credential is in no log or record, even where the service echoes it', async (t) => {
    const service = await webService(t, ({ path, url, headers: { authorization } }, response) => {
      if (path === '/reset') return void response.destroy()
      if (path === '/moved') return { status: 302, headers: { location: url.replace('/moved', '/ok') } }
      const echo = `${authorization} or ${authorization.split(' ')[1]} for ${url}`
      return { status: path === '/error' ? 400 : 200, headers: { 'x-echo': echo }, body: echo }
    })
    const site = await deploy(t, withMapsCredential(service))

    for (const path of ['/ok', '/error', '/moved', '/reset']) {
      const record = await site.fetch({ url: service.url(path), credential: 'maps' })
      assert.doesNotMatch(textOf(record), /canary/)
      if (path !== '/reset') assert.match(record.body, /\[redacted\]/)
    }
    await site.workers[0].kill('SIGTERM')
    assert.ok(!site.log.includes('canary'), 'a secret is in the log')
  })

  test('50 requests on an expired OAuth token cause one refresh a worker, and no 401', async (t) => {
    const world = await carrier(t, 4)
    const site = await deploy(t, world.options)
    await site.hinted(await site.publish(world.requests('first', 4)))
    assert.match(world.issuer.calls[0].body, /grant_type=client_credentials/)

    world.lifetime = 3600
    const expiry = Math.max(...world.expiries.values())
    await until('the tokens to expire', () => Date.now() > expiry + 500)

    await assertOneRefreshAWorker(site, world)
    assert.equal(world.refused, 0)
  })

  test('an OAuth token is renewed before it expires, with the scope and the client in the body if so set', async (t) => {
    const world = await carrier(t, 5)
    const config = world.options.config.replace('oauth2 = {', 'oauth2 = { scope = "rates", client_auth = "body",')
    const site = await deploy(t, { ...world.options, config, workers: 1 })
    await site.fetch(world.requests('first', 1)[0])
    const [expiry] = world.expiries.values()

    await until('nine tenths of its life', () => Date.now() > expiry - 500)
    await site.fetch(world.requests('second', 1)[0])

    assert.deepEqual([world.issuer.calls.length, world.refused], [2, 0])
    const [{ body, headers }] = world.issuer.calls
    assert.deepEqual([...new URLSearchParams(body).keys()].sort(), ['client_id', 'client_secret', 'grant_type', 'scope'])
    assert.equal(headers.authorization, undefined)
  })

  test('max_bytes cannot keep the start of an echoed secret', async (t) => {
    const service = await webService(t, ({ headers }) => ({ status: 401, body: `bad key ${headers.authorization}` }))
    const site = await deploy(t, withMapsCredential(service))

    assert.equal((await site.fetch({ url: service.url(), credential: 'maps', max_bytes: 30 })).body, 'bad key ')
  })

  test('50 requests on a revoked OAuth token cause one refresh a worker', async (t) => {
    const world = await carrier(t, 3600)
    const site = await deploy(t, world.options)
    await site.hinted(await site.publish(world.requests('first', 4)))

    world.expiries.clear()

    await assertOneRefreshAWorker(site, world)
  })

  test('a 401 on a new OAuth token is a failure, not a loop', async (t) => {
    const world = await carrier(t, 3600)
    const site = await deploy(t, { ...world.options, workers: 1 })
    world.expiries.get = () => 0

    const record = await site.fetch(world.requests('refused', 1)[0])

    assert.deepEqual([record.error, record.status], ['http_status', 401])
    assert.ok(world.api.calls.length <= 2 && world.issuer.calls.length <= 2)
  })
})
