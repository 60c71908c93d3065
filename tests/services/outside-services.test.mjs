import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import net from 'node:net'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { memcached } from '../support/memcached.mjs'
import { ok } from '../support/raw-service.mjs'
import { hang, slowly, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

/** Relays to `port`, and shows each chunk to `up` or `down`. Resolves to its own port. */
async function tap(t, port, { up = () => {}, down = () => {} }) {
  const server = net.createServer((client) => {
    const [upstream, connection] = [net.connect(port, '127.0.0.1'), {}]
    for (const [from, to, see] of [[client, upstream, up], [upstream, client, down]]) {
      from.on('error', () => to.destroy()).on('data', (chunk) => see(chunk, connection)).pipe(to)
    }
  })
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  t.after(() => server.close())
  return server.address().port
}

function oauth(api, issuer, more = '') {
  const client = `token_url = "${issuer.url()}", client_id = "shop", client_secret = "canary-secret-0123"`
  return { embedded: true, config: `[credentials.api]\norigins = ["${api.origin}"]\noauth2 = { ${client}${more} }` }
}

describe('outside services, as their docs describe them', { concurrency: 4 }, () => {
  test('a hint that Pusher refuses is dropped alone, with its reason in the log', async (t) => {
    const heard = new Set()
    const pusher = await webService(t, ({ body }) => {
      const { channels } = JSON.parse(body)
      if (channels.includes('private-encrypted-a')) return { status: 400, body: 'Encrypted channels need encrypted data' }
      for (const channel of channels) heard.add(channel)
      return { json: {} }
    })
    const service = await webService(t)
    const site = await deployment(t, { embedded: true, env: { PUSHER_URL: `http://key:secret@${pusher.authority}/apps/1` } })

    await site.publish([...times(20, (number) => `page-${number}`), 'private-encrypted-a'].map((channel) => ({ url: service.url(), channel })))
    await until('the other hints', () => heard.size === 20)
    await site.publish({ url: service.url('/later'), channel: 'later' })

    await until('a later hint', () => heard.has('later'))
    await until('the reason', () => /private-encrypted-a.*Encrypted channels need encrypted data/.test(site.log))
    assert.equal(await site.workers[0].metric('sidefetch_hints_dropped_total'), 1)
  })

  for (const status of [403, 429]) {
    test(`GitHub's secondary limit as a ${status} pauses for a minute, and leaves a good answer in place`, async (t) => {
      const headers = { 'x-ratelimit-remaining': 4321, 'x-ratelimit-reset': Math.floor(Date.now() / 1000) + 3399 }
      const limited = { status, headers, json: { message: 'You have exceeded a secondary rate limit.' } }
      const service = await webService(t, ({ number }) => (number === 1 ? 'good' : limited))
      const site = await deployment(t, { embedded: true, env: { SIDEFETCH_TIMEOUT: '20s' } })
      const url = service.url()
      await site.fetch({ url })

      const kept = await until('the refresh', async () => (await site.fetch({ url, ttl: 0 })).last_error && site.record({ url }))
      const other = await site.fetch({ url: service.url('/other') })

      assert.deepEqual([kept.body, kept.last_error.error, other.error, service.calls.length], ['good', 'rate_limited', 'rate_limited', 2])
      assert.match(other.message, /another [3-6]\d s/)
    })
  }

  test("OpenAI's and the IETF's rate-limit headers pause a caller", async (t) => {
    const ways = {
      millis: { 'retry-after-ms': 500_000 },
      openai: { 'x-ratelimit-remaining-requests': 0, 'x-ratelimit-reset-requests': '8m20s', 'x-ratelimit-remaining-tokens': 9, 'x-ratelimit-reset-tokens': '50m' },
      ietf: { ratelimit: '"day";r=70;t=3000, "default";r=0;t=500' },
    }
    const service = await webService(t, ({ headers }) => ({ status: 429, headers: ways[headers.authorization] }))
    const site = await deployment(t, { embedded: true })

    for (const authorization of Object.keys(ways)) {
      await site.fetch({ url: service.url('/first'), headers: { authorization } })
      assert.match((await site.fetch({ url: service.url('/second'), headers: { authorization } })).message, /another (4[6-9]\d|500) s/, authorization)
    }
  })

  test('a token request has its audience, resource and params, and may take as long as the fetch', async (t) => {
    const issuer = await webService(t, () => slowly(10.5, { json: { access_token: 'canary-token-0123' } }))
    const api = await webService(t)
    const site = await deployment(t, oauth(api, issuer, ', audience = "https://api.example/", resource = "r", params = { organization = "acme" }'))

    assert.equal((await site.fetch({ url: api.url(), credential: 'api' })).body, 'ok')

    const form = Object.fromEntries(new URLSearchParams(issuer.calls[0].body))
    assert.deepEqual(form, { grant_type: 'client_credentials', audience: 'https://api.example/', resource: 'r', organization: 'acme' })
  })

  test("a token service's refusal is in the record, without the secret", async (t) => {
    const issuer = await webService(t, () => ({ status: 403, json: { error: 'access_denied', error_description: 'No audience for canary-secret-0123' } }))
    const api = await webService(t)
    const site = await deployment(t, oauth(api, issuer))

    assert.match((await site.fetch({ url: api.url(), credential: 'api' })).message, /403 \(access_denied: No audience for \[redacted\]\)/)
  })

  test('a gateway keeps an idle connection for longer than it waits for a first request', async (t) => {
    const site = await deployment(t, { embedded: true })
    const connect = () => net.connect(site.gateways[0].port, '127.0.0.1').on('error', () => {})
    const kept = connect()
    t.after(() => kept.destroy())
    const ask = async () => {
      kept.write('GET /healthz HTTP/1.1\r\nhost: gateway\r\n\r\n')
      return String(await Promise.race([once(kept, 'data'), once(kept, 'close')])).slice(0, 15)
    }
    await ask()
    const askedAt = Date.now()
    await until('a later moment', () => Date.now() > askedAt + 500)

    await once(connect().resume(), 'close')

    assert.equal(kept.destroyed || (await ask()), ok('').slice(0, 15))
  })

  test('a memcached that is full and may not evict fails only the answers that it refuses', async (t) => {
    const store = await memcached({ args: ['-M', '-m', 8] })
    t.after(store.stop)
    const service = await webService(t, ({ path }) => (path.startsWith('/large') ? randomBytes(900_000) : 'ok'))
    const site = await deployment(t, { backend: 'rabbit', gateways: 1, hints: 'pusher', env: { MEMCACHE_SERVERS: store.address } })
    const ask = async (path) => (await site.api('/v1/fetch?wait=20', { url: service.url(path) })).json
    await ask('/small')

    const large = await Promise.all(times(20, (number) => ask(`/large/${number}`)))

    assert.deepEqual(new Set(large.map((record) => record.error ?? record.state)), new Set(['ready', 'too_large']))
    assert.equal((await ask('/another')).body, 'ok')
    assert.doesNotMatch(site.log, /not answering/)
  })

  test("no channel's prefetch is changed once it has a consumer, since LavinMQ would change that consumer's too", async (t) => {
    const site = await deployment(t, { backend: 'rabbit', workers: 0 })
    const [QOS, CONSUME] = [0x003c000a, 0x003c0014]
    const seen = []
    const up = (chunk, connection) => {
      let bytes = connection.bytes ? Buffer.concat([connection.bytes, chunk]) : chunk.subarray('AMQP0091'.length)
      for (let size; bytes.length >= 7 && bytes.length >= (size = bytes.readUInt32BE(3) + 8); bytes = bytes.subarray(size)) {
        if (bytes[0] === 1) seen.push({ connection, channel: bytes.readUInt16BE(1), method: bytes.readUInt32BE(7) })
      }
      connection.bytes = bytes
    }
    const url = new URL(site.env.AMQP_URL)
    url.port = await tap(t, url.port, { up })

    await site.start('worker', { env: { AMQP_URL: url.href } })

    const follows = (later, index) => seen.slice(0, index).some(({ connection, channel, method }) => method === CONSUME && connection === later.connection && channel === later.channel)
    assert.deepEqual(seen.map((frame, index) => frame.method === QOS && `${follows(frame, index)}`).filter(Boolean), ['false', 'false'])
  })

  test('a call that waits on an expired large record does not keep reading it', async (t) => {
    const service = await webService(t, ({ number }) => [randomBytes(900_000), slowly(3, 'new')][number - 1] ?? hang())
    const site = await deployment(t, { backend: 'rabbit' })
    let read = 0
    const port = await tap(t, site.memcached.port, { down: (chunk) => (read += chunk.length) })
    await site.start('gateway', { env: { MEMCACHE_SERVERS: `127.0.0.1:${port}` } })
    const first = await site.fetch({ url: service.url() })
    await until('a later moment', () => Date.now() > first.fetched_at)

    const { json } = await site.api('/v1/fetch?wait=20', { url: service.url(), ttl: 0 })

    assert.equal(json.body, 'new')
    assert.ok(read < 5_000_000, `${read} bytes read`)
  })
})
