import assert from 'node:assert/strict'
import { test } from 'node:test'
import zlib from 'node:zlib'
import { certificates } from '../support/certificates.mjs'
import { describeInBothModes } from '../support/modes.mjs'
import { ok, rawService } from '../support/raw-service.mjs'
import { gate, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

describeInBothModes('HTTP/1.1 connections', (deploy) => {
  test('one connection carries calls of every kind, one after another', async (t) => {
    const tls = await certificates()
    const service = await webService(t, ({ path, body }, response) => {
      if (path === '/empty') return { status: 204 }
      if (path === '/gzip') return { headers: { 'content-encoding': 'gzip' }, body: zlib.gzipSync('gzip') }
      if (path === '/moved') return { status: 302, headers: { location: '/length' }, body: 'moved' }
      if (path === '/length') return { headers: { 'content-length': 6 }, body: 'length' }
      if (path === '/early') response.writeEarlyHints({ link: '</a.css>; rel=preload' })
      return body || path
    }, { tls })
    const site = await deploy(t, { env: { SSL_CERT_FILE: tls.caFile } })
    const long = 'x'.repeat(200_000)

    for (const [path, body, fields] of [
      ['/chunked', '/chunked'], ['/length', '', { method: 'HEAD' }], ['/empty', ''], ['/gzip', 'gzip'], ['/moved', 'length'],
      ['/early', '/early'], ['/post', long, { method: 'POST', idempotent: true, body: long }], ['/length', 'length'],
    ]) assert.equal((await site.fetch({ url: service.url(path), ...fields })).body, body, path)

    assert.equal(service.connections, 1)
    assert.ok(service.calls.every(({ headers }) => headers.host === service.authority && headers.accept === '*/*'))
  })

  test('a POST with no body states its length of 0 once, as it does over HTTP/2', async (t) => {
    const tls = await certificates()
    const site = await deploy(t, { env: { SSL_CERT_FILE: tls.caFile } })

    for (const h2 of [false, true]) {
      const service = await webService(t, ({ headers }) => `length ${headers['content-length']}`, { tls, h2 })
      const record = await site.fetch({ url: service.url(), method: 'POST', idempotent: true })
      assert.deepEqual([record.status, record.body], [200, 'length 0'])
    }
  })

  test('no more connections are opened than there are calls at once', async (t) => {
    let answer
    const service = await webService(t, () => answer)
    const site = await deploy(t)

    for (const round of [1, 2, 3]) {
      answer = gate()
      const channels = await site.publish(times(50, (number) => ({ url: service.url(`/${round}/${number}`) })))
      await until('the calls', () => service.calls.length === round * 50)
      answer.open('ok')
      await site.hinted(channels)
    }

    assert.equal(service.connections, 50)
  })

  test("what is left of one answer never passes for the next call's", async (t) => {
    const first = {
      '/extra': ok('first') + ok('forged'),
      '/closing': ok('first', 'connection: close\r\n'),
      '/cut': `HTTP/1.1 200 OK\r\ncontent-length: ${10 + ok('forged').length}\r\n\r\nfirst-rest`,
    }
    const service = await rawService(t, (path, socket) => {
      socket.write(socket.isSpoilt ? ok('forged') : (first[path] ?? ok('next')))
      socket.isSpoilt = path in first
    })
    const site = await deploy(t)

    for (const path of Object.keys(first)) {
      assert.equal((await site.fetch({ url: service.url(path), max_bytes: 5 })).body, 'first', path)
      assert.equal((await site.fetch({ url: service.url(`${path}/next`) })).body, 'next', path)
    }
  })

  test('an answer that ends with its connection is whole, and the next call opens another', async (t) => {
    const service = await rawService(t, (path, socket) => socket.end(path === '/old' ? 'HTTP/1.0 200 OK\r\n\r\nall of it' : ok(path)))
    const site = await deploy(t)

    for (const [path, body] of [['/old', 'all of it'], ['/a', '/a'], ['/b', '/b']]) {
      assert.equal((await site.fetch({ url: service.url(path) })).body, body)
    }
    assert.equal(service.sockets.length, 3)
  })

  test('kept connections that died unseen cost no request, and do not open the breaker', async (t) => {
    const answer = gate()
    const service = await rawService(t, async (path, socket) => {
      if (socket.isDead) return socket.resetAndDestroy()
      await answer
      // So that each later call meets a dead one.
      socket.write(ok('ok', path.startsWith('/later') ? 'connection: close\r\n' : ''))
    })
    const site = await deploy(t)
    const channels = await site.publish(times(40, (number) => ({ url: service.url(`/first/${number}`) })))
    await until('the connections', () => service.sockets.length === 40)
    answer.open()
    await site.hinted(channels)

    for (const socket of service.sockets) socket.isDead = true

    for (let number = 0; number < 30; number++) assert.equal((await site.fetch({ url: service.url(`/later/${number}`) })).body, 'ok')
  })

  test('a redirect is followed whatever becomes of its body', async (t) => {
    const bodies = { '/stalls': 'content-length: 9\r\n\r\n', '/garbled': 'content-encoding: gzip\r\ncontent-length: 5\r\n\r\nmoved' }
    const service = await rawService(t, (path, socket) => socket.write(path in bodies ? `HTTP/1.1 302 Found\r\nlocation: /\r\n${bodies[path]}` : ok('ok')))
    const site = await deploy(t)

    for (const path of Object.keys(bodies)) assert.equal((await site.fetch({ url: service.url(path) })).body, 'ok', path)
  })

  test('a new TLS connection resumes the session of an earlier one', async (t) => {
    const tls = await certificates()
    const service = await webService(t, (call, { socket }) => ({ headers: { connection: 'close' }, json: socket.isSessionReused() }), { tls })
    const site = await deploy(t, { env: { SSL_CERT_FILE: tls.caFile } })

    assert.equal((await site.fetch({ url: service.url('/first') })).body, 'false')
    assert.equal((await site.fetch({ url: service.url('/second') })).body, 'true')
  })

  test('an https URL is never sent on a plain connection to the same port', async (t) => {
    const service = await webService(t)
    const site = await deploy(t)

    await site.fetch({ url: service.url('/plain') })
    const record = await site.fetch({ url: `https://${service.authority}/secret` })

    assert.equal(record.error, 'tls')
    assert.deepEqual(service.calls.map(({ path }) => path), ['/plain'])
  })

  test('a head of over 64 KiB, and a switch of protocol, are a bad_response', async (t) => {
    const cookies = (count) => ok('ok', `set-cookie: ${'x'.repeat(280)}\r\n`.repeat(count))
    const answers = { '/long': cookies(200), '/longer': cookies(800), '/switch': 'HTTP/1.1 101 Switching\r\nupgrade: x\r\n\r\n' }
    const service = await rawService(t, (path, socket) => socket.write(answers[path]))
    const site = await deploy(t)

    assert.equal((await site.fetch({ url: service.url('/long') })).body, 'ok')
    for (const path of ['/longer', '/switch']) assert.equal((await site.fetch({ url: service.url(path) })).error, 'bad_response', path)
  })
})
