import assert from 'node:assert/strict'
import { once } from 'node:events'
import http2 from 'node:http2'
import net from 'node:net'
import { describe, test } from 'node:test'
import { named, nameserver } from '../storm/nameserver.mjs'
import { certificates } from '../support/certificates.mjs'
import { deployment } from '../support/deployment.mjs'
import { describeInBothModes } from '../support/modes.mjs'
import { freePort } from '../support/ports.mjs'
import { digest } from '../support/records.mjs'
import { gate, hang, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

const as = (user, service, count) => times(count, (number) => ({ url: service.url(`/${user}/${number}`), headers: { authorization: user } }))

describeInBothModes('callers of one host', (deploy) => {
  test("one caller's errors open only that caller's breaker", async (t) => {
    const service = await webService(t, ({ headers }) => (headers.authorization === 'broken' ? { status: 500 } : 'ok'))
    const site = await deploy(t)

    const errors = []
    for (const request of as('broken', service, 15)) errors.push((await site.fetch(request)).error)

    assert.ok(errors.includes('circuit_open'), `${errors}`)
    assert.equal((await site.fetch(as('other', service, 1)[0])).body, 'ok')
  })

  test("one caller's backlog at a host's rate does not put another at the back of the line", async (t) => {
    const service = await webService(t)
    const site = await deploy(t, { config: `[hosts."${service.authority}"]\nrate = "2/s"` })
    await site.publish(as('bulk', service, 100))
    await until('the first call', () => service.calls.length > 0)

    await site.fetch(as('other', service, 1)[0])

    assert.ok(service.calls.length < 20, `${service.calls.length} calls came first`)
  })

  test("one caller's hanging calls do not use up the streams of an HTTP/2 connection", async (t) => {
    const [tls, port] = [await certificates(), await freePort()]
    let hanging = 0
    const server = http2.createSecureServer({ key: tls.key, cert: tls.cert, settings: { maxConcurrentStreams: 100 } }, (request, response) => {
      if (request.headers.authorization === 'hanging') hanging++
      else response.end('ok')
    })
    await once(server.listen(port, '127.0.0.1').unref(), 'listening')
    t.after(() => server.close())
    const service = { url: (path) => `https://127.0.0.1:${port}${path}` }
    const site = await deploy(t, { env: { SSL_CERT_FILE: tls.caFile } })

    await site.publish(as('hanging', service, 250))
    await until('all of them to be sent', () => hanging === 250)

    assert.equal((await site.fetch(as('other', service, 1)[0])).body, 'ok')
  })

  test('a burst of more names than may be looked up at once all resolve', async (t) => {
    const [names, service] = [await nameserver({ slowMs: 150 }), await webService(t)]
    t.after(names.stop)
    const site = await deploy(t, { env: { SIDEFETCH_NAMESERVERS: names.address } })

    await site.hinted(await site.publish(times(700, (number) => ({ url: named(`slow${number}`, service.origin) }))), 60)

    assert.equal(service.calls.length, 700)
  })

  test('at the limit on calls, one that hangs gives way to a newcomer', async (t) => {
    const [healthy, ...hanging] = [await webService(t), ...(await Promise.all(times(8, () => webService(t, hang))))]
    const site = await deploy(t, { env: { SIDEFETCH_CONCURRENCY: 20 } })
    const hung = hanging.flatMap((service) => as('user', service, 16))
    await site.publish(hung)
    await until('the limit', () => hanging.reduce((sum, service) => sum + service.active, 0) >= 100)

    assert.equal((await site.fetch({ url: healthy.url() })).body, 'ok')

    await until('a call to have given way', async () => (await Promise.all(hung.map((request) => site.record(request)))).some((record) => record?.error === 'overloaded'))
  })
})

describe('requests that outlive their worker', { concurrency: 4 }, () => {
  test('requests that had given their messages back are taken over when their worker is killed', async (t) => {
    const answer = gate()
    const services = await Promise.all(times(4, () => webService(t, () => answer)))
    const site = await deployment(t, { env: { SIDEFETCH_CONCURRENCY: 40 } })
    const active = () => services.reduce((sum, service) => sum + service.active, 0)
    const channels = await site.publish(services.flatMap((service) => as('user', service, 30)))
    await until('more calls than the worker may hold messages', () => active() === 120)

    await site.workers[0].kill()
    answer.open('ok')
    await site.start('worker')

    await site.hinted(channels)
    await until('the backups to be gone', async () => (await site.workers[1].metric('sidefetch_(?:backlog|backlog_parked|unacknowledged)')) === 0)
    assert.deepEqual(services.map((service) => service.calls.length), [60, 60, 60, 60])
  })

  test('a request that keeps killing its worker ends as a failed record', async (t) => {
    const site = await deployment(t)
    const service = await webService(t, async () => {
      await site.workers.at(-1).kill()
      // Only so that the test need not wait for each lease to lapse.
      await site.store.delete(`${site.namespace}:v1:flight:${digest({ url: service.url() })}`)
      await site.start('worker', { ready: false })
    })

    const record = await site.fetch({ url: service.url() }, 90)

    assert.deepEqual([record.error, service.calls.length], ['crashed', 4])
  })

  test('requests that the first release parked are served', async (t) => {
    const service = await webService(t)
    const site = await deployment(t, { backend: 'rabbit' })
    const channel = await site.broker.channel()

    for (const lane of times(8, Number)) {
      const request = { url: service.url(`/${lane}`), channel: `lane-${lane}` }
      const headers = { 'x-asked-at': `${Date.now()}`, 'x-waits-for': lane < 6 ? service.authority : digest(request) }
      channel.sendToQueue(`${site.namespace}.lane.${lane}`, Buffer.from(JSON.stringify(request)), { headers })
    }

    await site.hinted(times(8, (lane) => `lane-${lane}`))
    assert.equal(service.calls.length, 8)
  })
})

describe('large replies', { concurrency: 2 }, () => {
  test('an array of large records of every kind is streamed whole', async (t) => {
    const bodies = { '/text': Buffer.from('é"\\\n\0𝒳'.repeat(200_000)), '/binary': Buffer.alloc(500_001, 0xff), '/small': Buffer.from('ok') }
    const service = await webService(t, ({ path }) => bodies[path])
    const site = await deployment(t, { embedded: true })
    const paths = [...Object.keys(bodies), ...Object.keys(bodies)]

    const { json } = await site.api('/v1/fetch?wait=20', paths.map((path) => ({ url: service.url(path) })))

    const isWhole = ({ body, body_base64: base64 }, index) => (base64 ? Buffer.from(base64, 'base64') : Buffer.from(body)).equals(bodies[paths[index]])
    assert.deepEqual(json.map(isWhole), paths.map(() => true))
  })

  test('a caller that stops reading is cut off', async (t) => {
    const service = await webService(t, () => Buffer.alloc(900_000, 'a'))
    const site = await deployment(t, { embedded: true })
    await site.fetch({ url: service.url() })
    const body = JSON.stringify(times(100, () => ({ url: service.url() })))
    const socket = net.connect(site.gateways[0].port, '127.0.0.1').on('error', () => {}).pause()
    t.after(() => socket.destroy())
    const held = () => site.gateways[0].metric('sidefetch_body_bytes')

    socket.write(`POST /v1/fetch HTTP/1.1\r\nhost: a\r\nauthorization: Bearer ${site.secret}\r\ncontent-length: ${body.length}\r\n\r\n${body}`)
    const sentAt = Date.now()
    await until('its memory to be given back', async () => Date.now() > sentAt + 5000 && (await held()) === 0)

    let received = 0
    await new Promise((resolve) => socket.on('data', (chunk) => (received += chunk.length)).on('close', resolve).resume())
    assert.ok(received > 0 && received < 90_000_000, `${received} bytes`)
  })
})
