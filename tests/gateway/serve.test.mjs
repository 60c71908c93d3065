import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { describe, test } from 'node:test'
import { gzipSync } from 'node:zlib'
import { launch } from '../support/binary.mjs'
import { deployment } from '../support/deployment.mjs'
import { freePort } from '../support/ports.mjs'
import { hang, webService } from '../support/service.mjs'
import { connect } from '../support/sockets.mjs'
import { times, until } from '../support/wait.mjs'

async function launched(t, command, env) {
  const child = await launch([command], env)
  t.after(() => child.kill())
  await child.ready()
  return child
}

async function ask(child, secret, url) {
  const response = await fetch(`${child.url}/v1/fetch?wait=20`, {
    method: 'POST',
    headers: { authorization: `Bearer ${secret}`, 'content-type': 'application/json' },
    body: JSON.stringify({ url }),
  })
  return response.json()
}

describe('one process', { concurrency: 4 }, () => {
  test('with no secret, `serve` makes one up and prints it', async (t) => {
    const service = await webService(t)
    const child = await launched(t, 'serve', { SIDEFETCH_ALLOW_NETWORKS: '127.0.0.1/32' })

    const [, secret] = await until('the secret', () => child.log.match(/secret.*?([\w-]{20,})/i))

    assert.equal((await ask(child, secret, service.url())).body, 'ok')
  })

  test('with no secret, `gateway` refuses to start', async (t) => {
    const site = await deployment(t, { workers: 0 })

    const { code, stderr } = await site.cli(['gateway'], { SIDEFETCH_SECRET: undefined, SIDEFETCH_LISTEN: `127.0.0.1:${await freePort()}` })

    assert.ok(code > 0, `exited with ${code}`)
    assert.match(stderr, /SIDEFETCH_SECRET/)
  })

  test('setting only one of RabbitMQ and memcached is an error that says so', async (t) => {
    const site = await deployment(t, { backend: 'rabbit', workers: 0 })

    for (const unset of ['AMQP_URL', 'MEMCACHE_SERVERS']) {
      const { code, stderr } = await site.cli(['serve'], { [unset]: undefined, SIDEFETCH_LISTEN: `127.0.0.1:${await freePort()}` })
      assert.ok(code > 0, `exited with ${code}`)
      assert.match(stderr, new RegExp(unset))
    }
  })

  test('with servers set, `serve` is a worker and a gateway on them', async (t) => {
    const service = await webService(t)
    const site = await deployment(t, { workers: 0, hints: 'gateway' })
    const socket = await connect(t, await site.start('serve'))
    await socket.subscribe('page')

    assert.equal((await site.fetch({ url: service.url(), channel: 'page' })).body, 'ok')
    await socket.next('poll')
  })

  test('a full lane answers 503 with Retry-After, and refuses only its own hosts', async (t) => {
    const hanging = await webService(t, hang)
    const site = await deployment(t, { embedded: true, env: { SIDEFETCH_CONCURRENCY: '20', SIDEFETCH_QUEUE_LIMIT: '5' } })
    let number = 0

    const refusal = await until('a refusal', async () => {
      const answer = await site.api('/v1/fetch', { url: hanging.url(`/${number++}`) })
      return answer.status !== 202 && answer
    })
    assert.equal(refusal.status, 503)
    assert.match(refusal.headers.get('retry-after'), /^\d+$/)

    // Hosts share lanes by hash, so a few of these may be refused too.
    const others = await Promise.all(times(12, (index) => webService(t, () => 'ok', { host: `127.0.0.${index + 2}` })))
    const statuses = []
    for (const other of others) statuses.push((await site.api('/v1/fetch?wait=10', { url: other.url() })).status)
    assert.ok(statuses.filter((status) => status === 200).length >= 4 && !statuses.includes(202), `got ${statuses}`)
  })

  test('the embedded store stays within SIDEFETCH_STORE_SIZE by dropping older records', async (t) => {
    const service = await webService(t, () => randomBytes(100_000))
    const site = await deployment(t, { embedded: true, env: { SIDEFETCH_STORE_SIZE: '2MiB' } })
    const requests = times(50, (number) => ({ url: service.url(`/${number}`) }))

    for (const request of requests) assert.equal((await site.fetch(request)).state, 'ready')

    const kept = (await Promise.all(requests.map((request) => site.record(request)))).filter(Boolean)
    assert.ok(kept.length > 0 && kept.length <= 21, `${kept.length} records of 100 kB`)
  })

  test('the browser script is served, and is under 3 kB gzipped', async (t) => {
    const site = await deployment(t, { embedded: true })

    const response = await fetch(`${site.url}/sidefetch.js`)

    assert.equal(response.status, 200)
    assert.match(response.headers.get('content-type'), /javascript/)
    const size = gzipSync(await response.text()).length
    assert.ok(size < 3000, `${size} bytes`)
  })

  test('`demo` serves its page, and fetches nothing private but its own sample service', async (t) => {
    const service = await webService(t)
    const secret = 'a-secret-for-the-demo'
    const demo = await launched(t, 'demo', { SIDEFETCH_SECRET: secret })

    assert.equal(await demo.status('/'), 200)
    assert.equal((await ask(demo, secret, service.url())).error, 'blocked')
    assert.equal(service.connections, 0)
  })
})
