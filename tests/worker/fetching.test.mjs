import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { test } from 'node:test'
import zlib from 'node:zlib'
import { certificates } from '../support/certificates.mjs'
import { describeInBothModes } from '../support/modes.mjs'
import { gate, slowly, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

const MiB = 1024 * 1024
const DAY = 86_400

describeInBothModes('fetching', (deploy) => {
  test('a record holds the status, headers and body, but no cookie', async (t) => {
    const service = await webService(t, () => ({ status: 203, headers: { 'X-Total': '7', 'Set-Cookie': 'session=1' }, json: { rate: 1.08 } }))
    const site = await deploy(t)
    const asked = Date.now()

    const record = await site.fetch({ url: service.url('/rates') })

    assert.deepEqual([record.state, record.status, record.body], ['ready', 203, '{"rate":1.08}'])
    assert.equal(record.headers['content-type'], 'application/json')
    assert.equal(record.headers['x-total'], '7')
    assert.equal(record.headers['set-cookie'], undefined)
    assert.ok(record.fetched_at >= asked && record.fetched_at <= Date.now())
    assert.match(service.calls[0].headers['user-agent'], /sidefetch/i)
  })

  test('requests that arrive during a fetch share it, and all are hinted', async (t) => {
    const answer = gate()
    const service = await webService(t, () => answer)
    const site = await deploy(t)

    const channels = await site.publish(times(50, () => ({ url: service.url('/shared') })))
    await until('the call', () => service.calls.length > 0)
    answer.open('ok')
    await site.hinted(channels)

    assert.equal(channels.length, 50)
    assert.equal(service.calls.length, 1)
  })

  test('one URL with two bearer tokens gives two records', async (t) => {
    const service = await webService(t, (call) => (call.headers.authorization === 'Bearer ann' ? 'for Ann' : 'for Bob'))
    const site = await deploy(t)
    const [ann, bob] = ['ann', 'bob'].map((token) => ({ url: service.url('/me'), headers: { Authorization: `Bearer ${token}` } }))

    await site.hinted(await site.publish([ann, bob]))

    assert.equal((await site.record(ann)).body, 'for Ann')
    assert.equal((await site.record(bob)).body, 'for Bob')
    assert.equal(await site.record({ url: ann.url }), null)
  })

  test('a query string, a method, headers and a body arrive as written', async (t) => {
    const service = await webService(t)
    const site = await deploy(t)

    await site.fetch({ url: service.url('/q?b=x%2Cy&a=1&a=0') })
    await site.fetch({ url: service.url('/q'), method: 'POST', idempotent: true, headers: { 'X-Trace': 'a b' }, body: '{"city":"Köln"}' })
    const head = await site.fetch({ url: service.url('/q'), method: 'HEAD' })

    assert.deepEqual(service.calls.map(({ method, url, body }) => [method, url, body]), [
      ['GET', '/q?b=x%2Cy&a=1&a=0', ''],
      ['POST', '/q', '{"city":"Köln"}'],
      ['HEAD', '/q', ''],
    ])
    assert.equal(service.calls[1].headers['x-trace'], 'a b')
    assert.deepEqual([head.state, head.body], ['ready', ''])
  })

  test('bytes E9 00 FF come back as they were', async (t) => {
    const body = Buffer.from([0xe9, 0x00, 0xff])
    const service = await webService(t, () => ({ headers: { 'content-type': 'text/plain; charset=iso-8859-1' }, body }))
    const site = await deploy(t)

    assert.deepEqual((await site.fetch({ url: service.url() })).bytes, body)
  })

  test('a ttl of 90 days works', async (t) => {
    const service = await webService(t, () => ({ headers: { 'cache-control': 'max-age=0' }, body: 'kept' }))
    const site = await deploy(t)
    const request = { url: service.url(), ttl: 90 * DAY }

    const record = await site.fetch(request)

    assert.ok(record.keep_until - record.fetched_at >= 90 * DAY * 1000)
    assert.equal((await site.fetch(request)).body, 'kept')
    assert.equal(service.calls.length, 1)
  })

  test('gzip, brotli and both kinds of deflate are decoded', async (t) => {
    const text = 'Köln '.repeat(1000)
    const encodings = {
      '/gzip': ['gzip', zlib.gzipSync],
      '/brotli': ['br', zlib.brotliCompressSync],
      '/deflate': ['deflate', zlib.deflateSync],
      '/raw-deflate': ['deflate', zlib.deflateRawSync],
    }
    const service = await webService(t, ({ path }) => ({ headers: { 'content-encoding': encodings[path][0] }, body: encodings[path][1](text) }))
    const site = await deploy(t)

    for (const [path, [name]] of Object.entries(encodings)) {
      const record = await site.fetch({ url: service.url(path) })
      assert.equal(record.body, text, path)
      assert.equal(record.headers['content-encoding'], undefined, path)
      assert.ok(service.calls.at(-1).headers['accept-encoding'].includes(name), path)
    }
  })

  test('HTTPS works over HTTP/1.1 and HTTP/2, by name and by address', async (t) => {
    const tls = await certificates()
    const [http1, http2] = [await webService(t, () => 'one', { tls }), await webService(t, () => 'two', { tls, h2: true })]
    const site = await deploy(t, { env: { SSL_CERT_FILE: tls.caFile } })

    assert.equal((await site.fetch({ url: `https://localhost:${http1.port}/` })).body, 'one')
    assert.equal((await site.fetch({ url: http2.url() })).body, 'two')
    assert.deepEqual([http1.calls[0].httpVersion, http2.calls[0].httpVersion], ['1.1', '2.0'])
  })

  test('redirects are followed, and the record says where they ended', async (t) => {
    const moves = { '/old': '/newer', '/newer': 'newest' }
    const service = await webService(t, ({ path }) => (moves[path] ? { status: 302, headers: { location: moves[path] } } : 'arrived'))
    const site = await deploy(t)

    const record = await site.fetch({ url: service.url('/old') })

    assert.deepEqual([record.body, record.url], ['arrived', service.url('/newest')])
  })

  test("a caller's timeout never cuts a started fetch short", async (t) => {
    const service = await webService(t, () => slowly(4, 'in the end'))
    const site = await deploy(t)
    const request = { url: service.url(), timeout: 3 }

    await site.publish(request)

    assert.equal((await until('the record', () => site.record(request))).body, 'in the end')
  })

  test('a body too big for the store is compressed to fit, or else is too_large', async (t) => {
    const bodies = { '/text': Buffer.alloc(3 * MiB, 'a line of a listing\n'), '/noise': randomBytes(2 * MiB) }
    const service = await webService(t, ({ path }) => bodies[path])
    const site = await deploy(t, { env: { SIDEFETCH_STORE_SIZE: '1MiB' } })

    const text = await site.fetch({ url: service.url('/text') })
    const noise = await site.fetch({ url: service.url('/noise') })

    assert.ok(text.bytes.equals(bodies['/text']))
    assert.deepEqual([noise.state, noise.error], ['failed', 'too_large'])
  })

  test('bodies in flight share a byte budget, and all of them finish', async (t) => {
    const body = Buffer.alloc(4 * MiB, 'abcdefgh')
    // Holding back the last byte keeps every body in flight at once.
    const service = await webService(t, async (call, response) => {
      response.write(body)
      response.end(await slowly(2, '!'))
    })
    const site = await deploy(t, { env: { SIDEFETCH_BODY_BUDGET: '8MiB', SIDEFETCH_STORE_SIZE: '256MiB' } })
    const requests = times(32, (number) => ({ url: service.url(`/${number}`) }))
    const before = site.workers[0].peakMiB()

    await site.hinted(await site.publish(requests), 90)

    const growth = site.workers[0].peakMiB() - before
    assert.ok(growth < 80, `grew by ${growth} MiB for 128 MiB of bodies`)
    for (const request of [requests[0], requests.at(-1)]) assert.equal((await site.record(request)).bytes.length, body.length + 1)
  })
})
