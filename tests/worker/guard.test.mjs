// Every address here belongs to a service that the test started, so a broken guard reaches nothing else.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { describeInBothModes } from '../support/modes.mjs'
import { webService } from '../support/service.mjs'

const redirectTo = (location, status = 302) => ({ status, headers: { location } })

describeInBothModes('the address guard', (deploy) => {
  test('by default a private address is blocked, by name and in every spelling', async (t) => {
    const service = await webService(t)
    const site = await deploy(t, { env: { SIDEFETCH_ALLOW_NETWORKS: undefined } })

    for (const host of ['127.0.0.1', 'localhost', '127.1', '2130706433', '0x7f.0.0.1', '[::ffff:127.0.0.1]']) {
      assert.equal((await site.fetch({ url: `http://${host}:${service.port}/` })).error, 'blocked', host)
    }
    assert.equal(service.connections, 0)
  })

  test('every redirect hop is guarded', async (t) => {
    const inner = await webService(t)
    const hops = { '/literal': inner.url(), '/name': `http://localhost:${inner.port}/`, '/twice': '/literal' }
    const allowed = await webService(t, ({ path }) => redirectTo(hops[path]), { host: '127.0.0.2' })
    const site = await deploy(t, { env: { SIDEFETCH_ALLOW_NETWORKS: '127.0.0.2/32' } })

    for (const path of Object.keys(hops)) assert.equal((await site.fetch({ url: allowed.url(path) })).error, 'blocked', path)
    assert.equal(allowed.calls.length, 4)
    assert.equal(inner.connections, 0)
  })

  test('public_only ignores the allowed networks, even where a connection is already open', async (t) => {
    const service = await webService(t)
    const site = await deploy(t)

    for (const url of [service.url(), `http://localhost:${service.port}/`]) {
      assert.equal((await site.fetch({ url })).state, 'ready')
      assert.equal((await site.fetch({ url, public_only: true })).error, 'blocked')
    }
    assert.equal(service.calls.length, 2)
  })

  test('no secret header, body or Referer follows a redirect to another origin', async (t) => {
    const other = await webService(t)
    const first = await webService(t, ({ path }) => redirectTo(other.url(path), Number(path.slice(1))))
    const site = await deploy(t)
    const headers = { authorization: 'Bearer canary', 'x-api-key': 'canary', cookie: 'session=canary', 'accept-language': 'de' }

    await site.fetch({ url: first.url('/302?key=canary'), headers })
    for (const status of [303, 307, 308]) {
      await site.fetch({ url: first.url(`/${status}?key=canary`), headers, method: 'POST', idempotent: true, body: 'canary' })
    }

    assert.equal(other.callsTo('/302')[0].headers['accept-language'], 'de')
    assert.equal(other.callsTo('/303')[0].method, 'GET')
    assert.doesNotMatch(JSON.stringify(other.calls), /canary|referer/i)
  })

  test('headers and body do follow a redirect within the origin', async (t) => {
    const service = await webService(t, ({ path }) => (path === '/old' ? redirectTo('/new', 307) : 'ok'))
    const site = await deploy(t)

    await site.fetch({ url: service.url('/old'), headers: { 'x-api-key': 'k' }, method: 'POST', idempotent: true, body: 'query' })

    const [{ method, headers, body }] = service.callsTo('/new')
    assert.deepEqual([method, headers['x-api-key'], body], ['POST', 'k', 'query'])
  })
})
