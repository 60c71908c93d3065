import assert from 'node:assert/strict'
import { test } from 'node:test'
import { promisify } from 'node:util'
import zlib from 'node:zlib'
import { certificates } from '../support/certificates.mjs'
import { describeInBothModes } from '../support/modes.mjs'
import { hang, webService } from '../support/service.mjs'

const MiB = 1024 * 1024
const TIMEOUT_MS = 4000
const SCHEDULING_SLACK_MS = 2000
const bomb = await promisify(zlib.gzip)(Buffer.alloc(128 * MiB))

function drip(call, response) {
  const timer = setInterval(() => response.write('.'), 100)
  response.on('close', () => clearInterval(timer))
}

function cutShort(call, response) {
  response.writeHead(200, { 'content-length': 1000 }).write('only the start', () => response.socket.end())
}

const misbehaviours = [
  ['hangs', 'timeout', hang],
  ['drips a byte at a time', 'timeout', drip],
  ['resets the connection', 'unreachable', (call, response) => void response.socket.resetAndDestroy()],
  ['cuts a body short', 'bad_response', cutShort],
  ['sends gzip that does not decode', 'bad_response', () => ({ headers: { 'content-encoding': 'gzip' }, body: 'not gzip at all' })],
  ['loops redirects', 'too_many_redirects', (call) => ({ status: 302, headers: { location: `/${call.number}` } })],
  ['sends a gzip bomb', 'too_large', () => ({ headers: { 'content-encoding': 'gzip' }, body: bomb })],
  ['sends more than SIDEFETCH_MAX_RESPONSE', 'too_large', () => Buffer.alloc(9 * MiB)],
]

function assertFailed(record, error) {
  assert.deepEqual([record.state, record.error], ['failed', error], record.message)
  assert.match(record.message, /\w+ \w+/)
}

describeInBothModes('failures', (deploy) => {
  test('a misbehaving service gives the right failed record by the timeout, a hint, and flat memory', { concurrency: true }, async (t) => {
    const site = await deploy(t, { env: { SIDEFETCH_TIMEOUT: `${TIMEOUT_MS}ms` } })
    const before = site.workers[0].peakMiB()

    await Promise.all(misbehaviours.map(([name, error, handler], index) => t.test(`one that ${name}: ${error}`, async (t) => {
      const service = await webService(t, handler, { host: `127.0.0.${index + 1}` })

      const record = await site.fetch({ url: service.url(), timeout: 60 })

      assertFailed(record, error)
      assert.ok(record.fetched_at - service.calls[0].at <= TIMEOUT_MS + SCHEDULING_SLACK_MS)
      assert.ok(service.calls.length <= 11, `${service.calls.length} calls`)
    })))

    const growth = site.workers[0].peakMiB() - before
    assert.ok(growth < 64, `grew by ${growth} MiB`)
  })

  test('a certificate from an unknown authority, or for another name, is a tls failure', async (t) => {
    const [trusted, unknown] = [await certificates(['DNS:localhost']), await certificates()]
    const site = await deploy(t, { env: { SSL_CERT_FILE: trusted.caFile } })

    for (const tls of [unknown, trusted]) {
      const service = await webService(t, () => 'ok', { tls })
      assertFailed(await site.fetch({ url: service.url() }), 'tls')
      assert.equal(service.calls.length, 0)
    }
  })

  test('a refused connection is unreachable', async (t) => {
    const service = await webService(t)
    const site = await deploy(t)
    service.stop()

    assertFailed(await site.fetch({ url: service.url() }), 'unreachable')
  })

  test('an error status is a failure that keeps its body and is fresh for 5 s', async (t) => {
    const service = await webService(t, () => ({ status: 404, body: 'no such city' }))
    const site = await deploy(t)

    const record = await site.fetch({ url: service.url() })

    assertFailed(record, 'http_status')
    assert.deepEqual([record.status, record.body, record.fresh_until - record.fetched_at], [404, 'no such city', 5000])
  })

  test('a URL that does not parse, or is not http or https, is an invalid_request', async (t) => {
    const service = await webService(t)
    const site = await deploy(t)

    for (const url of ['not a url', 'http://', `ftp://${service.authority}/`]) assertFailed(await site.fetch({ url }), 'invalid_request')
    assert.equal(service.connections, 0)
  })
})
