import assert from 'node:assert/strict'
import { once } from 'node:events'
import http2 from 'node:http2'
import net from 'node:net'
import { test } from 'node:test'
import zlib from 'node:zlib'
import { nameserver } from '../storm/nameserver.mjs'
import { certificates } from '../support/certificates.mjs'
import { describeInBothModes } from '../support/modes.mjs'
import { freePort } from '../support/ports.mjs'
import { start } from '../support/processes.mjs'
import { ok, rawService } from '../support/raw-service.mjs'
import { webService } from '../support/service.mjs'
import { times } from '../support/wait.mjs'

const PAGE = 'a page that compresses. '.repeat(40)
const PAGE_IN_ZSTD = Buffer.from('KLUv/QRYBQEAwGEgcGFnZSB0aGF0IGNvbXByZXNzZXMuIAEAlN5qjgEAEgAB', 'base64')
const { gzipSync: gzip } = zlib
const brotli = (body) => zlib.brotliCompressSync(body, { params: { [zlib.constants.BROTLI_PARAM_LGWIN]: 24, [zlib.constants.BROTLI_PARAM_QUALITY]: 5 } })
const joined = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)))
const moved = (location, headers) => ({ status: 302, headers: { location, ...headers } })

/** Makes `host`:`port` leave connections unanswered: a frozen listener whose backlog is full. */
async function silence(t, host, port) {
  const listener = start([process.execPath, '-e', `net.createServer().listen({ host: '${host}', port: ${port}, backlog: 1 }, () => console.log('up'))`])
  t.after(() => listener.kill())
  await listener.until('it listens', () => listener.log.includes('up'))
  listener.signal('SIGSTOP')
  const fillers = times(4, () => net.connect(port, host).on('error', () => {}))
  t.after(() => fillers.forEach((socket) => socket.destroy()))
  await Promise.all(fillers.slice(0, 2).map((socket) => once(socket, 'connect')))
}

describeInBothModes('what a browser can read, Sidefetch can read', (deploy) => {
  test('every coding is undone, in layers too, and one that cannot be is a bad_response', async (t) => {
    const readable = [
      ['gzip, gzip', gzip(gzip(PAGE))], [['deflate', 'BR'], brotli(zlib.deflateSync(PAGE))], ['zstd', PAGE_IN_ZSTD], ['UTF-8', PAGE], ['windows-1252', PAGE],
      ['gzip', joined(gzip(PAGE), '\n')], ['gzip', joined(gzip(PAGE.slice(0, 9)), gzip(PAGE.slice(9)), '<!-- cached in 0.1 s -->')],
    ]
    const unreadable = [['compress', gzip(PAGE)], ['gzip, dcb', gzip(PAGE)], ['gzip', gzip(PAGE).subarray(0, 30)], ['zstd', PAGE_IN_ZSTD.subarray(0, 20)], ['br', brotli(PAGE).subarray(0, 20)]]
    const cases = [...readable, ...unreadable]
    const service = await webService(t, ({ path }) => ({ headers: { 'content-encoding': cases[path.slice(1)][0] }, body: cases[path.slice(1)][1] }))
    const site = await deploy(t)

    for (const [index, [coding]] of cases.entries()) {
      const record = await site.fetch({ url: service.url(`/${index}`), headers: { 'accept-encoding': 'gzip, deflate, br, zstd' } })
      const expected = index < readable.length ? [undefined, PAGE] : ['bad_response', '']
      assert.deepEqual([record.error, record.body, record.headers?.['content-encoding']], [...expected, undefined], `${index}: ${coding}`)
    }
  })

  test('a coded body of any size is whole, and max_bytes cuts it where a plain one would be cut', async (t) => {
    const text = (size) => Buffer.from(times(size / 8, (number) => `${(number * 7919) % 9973}`.padStart(8, ' and')).join(''))
    const sizes = [8192, 8200, 131_072, 131_080, 262_144, 1_048_576, 1_048_584, 2_400_000]
    const codings = { gzip, br: brotli }
    const service = await webService(t, ({ path }) => {
      const [, coding, size] = path.split('/')
      return { headers: { 'content-encoding': coding }, body: codings[coding](text(Number(size))) }
    })
    const site = await deploy(t)

    for (const [coding, size] of Object.keys(codings).flatMap((coding) => sizes.map((size) => [coding, size]))) {
      const url = service.url(`/${coding}/${size}`)
      const [whole, cut] = await Promise.all([site.fetch({ url }), site.fetch({ url, max_bytes: 131_072 })])
      assert.ok(whole.bytes.equals(text(size)) && !whole.truncated, url)
      assert.ok(cut.bytes.equals(text(size).subarray(0, 131_072)) && Boolean(cut.truncated) === size > 131_072, url)
    }
  })

  test('max_bytes does not wait for the end of a coded body whose start has come', async (t) => {
    const service = await webService(t, (call, response) => {
      response.writeHead(200, { 'content-encoding': 'gzip' }).write(gzip(PAGE, { finishFlush: zlib.constants.Z_SYNC_FLUSH }))
    })
    const site = await deploy(t)

    const record = await site.fetch({ url: service.url(), max_bytes: 6 })

    assert.deepEqual([record.body, record.truncated], ['a page', true])
  })

  test('a range asks for no coding, and is kept through a redirect to another origin', async (t) => {
    const files = await webService(t, ({ headers }) => ({ status: 206, json: [headers.range, headers['accept-encoding']] }))
    const service = await webService(t, () => moved(files.url()))
    const site = await deploy(t)

    const record = await site.fetch({ url: service.url(), headers: { range: 'bytes=0-9' } })

    assert.deepEqual(JSON.parse(record.body), ['bytes=0-9', 'identity'])
  })

  test('sloppy header lines are read, unless they frame the body', async (t) => {
    const answers = {
      '/folded': ok('ok', 'x-note: one\r\n two\r\n'), '/space': ok('ok', 'x-note : one two\r\n'), '/bare': ok('ok', 'no colon\r\nx-note: one two\r\n'),
      '/length': 'HTTP/1.1 200 OK\r\ncontent-length : 2\r\n\r\nok', '/chunked': ok('ok', 'transfer-encoding chunked\r\n'), '/twice': ok('ok', 'content-length: 1\r\n'),
    }
    const service = await rawService(t, (path, socket) => socket.end(answers[path]))
    const site = await deploy(t)

    for (const path of ['/folded', '/space', '/bare']) {
      const record = await site.fetch({ url: service.url(path) })
      assert.deepEqual([record.body, record.headers?.['x-note']], ['ok', 'one two'], path)
    }
    for (const path of ['/length', '/chunked', '/twice']) assert.equal((await site.fetch({ url: service.url(path) })).error, 'bad_response', path)
  })

  test("a redirect's cookie goes to the later hops of that fetch, and nowhere else", async (t) => {
    const other = await webService(t, ({ headers }) => headers.cookie ?? 'none', { host: '127.0.0.2' })
    const service = await webService(t, ({ path, headers }) => {
      if (path === '/enter') return moved('/page', { 'set-cookie': ['consent=yes; Path=/', 'admin=1; Path=/admin'] })
      if (path === '/leave') return moved(other.url(), { 'set-cookie': 'consent=yes' })
      return headers.cookie ?? 'none'
    })
    const site = await deploy(t)

    assert.equal((await site.fetch({ url: service.url('/enter'), headers: { cookie: 'consent=no; theme=dark' } })).body, 'theme=dark; consent=yes')
    for (const path of ['/page', '/leave']) assert.equal((await site.fetch({ url: service.url(path) })).body, 'none', path)
  })

  test('a redirect on its own origin keeps the login, the bytes of its URL and a signed query', async (t) => {
    const service = await webService(t, ({ path, url, headers }) => {
      const next = { '/login': service.url('/page'), '/latin': '/caf\xe9?q=\xe9', '/signed': '/canary-header-0123?key=canary-query-0123&sig=a%2Cb' }[path]
      return next ? moved(next) : { json: [url, headers.authorization] }
    })
    const credential = 'query = { key = "canary-query-0123" }\nheaders = { x-token = "canary-header-0123" }'
    const site = await deploy(t, { config: `[credentials.api]\norigins = ["${service.origin}"]\n${credential}` })

    assert.deepEqual(JSON.parse((await site.fetch({ url: `http://me:pw@${service.authority}/login` })).body), ['/page', `Basic ${btoa('me:pw')}`])
    assert.equal(JSON.parse((await site.fetch({ url: service.url('/latin') })).body)[0], '/caf%E9?q=%E9')
    const signed = await site.fetch({ url: service.url('/signed'), credential: 'api' })
    assert.equal(service.calls.at(-1).url, '/canary-header-0123?key=canary-query-0123&sig=a%2Cb')
    assert.doesNotMatch(JSON.stringify([signed.url, signed.body]), /canary/)
  })

  test('a server that knows header names only as browsers write them is served', async (t) => {
    const service = await rawService(t, (path, socket, text) => socket.write(ok(`${/\r\nHost: /.test(text) && /\r\nUser-Agent: /.test(text)}`)))
    const site = await deploy(t)

    assert.equal((await site.fetch({ url: service.url('/') })).body, 'true')
  })

  test('a server that asks for HTTP/1.1 over HTTP/2 gets it', async (t) => {
    const [tls, port] = [await certificates(), await freePort()]
    const server = http2.createSecureServer({ key: tls.key, cert: tls.cert, allowHTTP1: true }, (request, response) => {
      if (request.httpVersion === '2.0') request.stream.on('error', () => {}).close(http2.constants.NGHTTP2_HTTP_1_1_REQUIRED)
      else response.end('ok')
    })
    await once(server.listen(port, '127.0.0.1').unref(), 'listening')
    t.after(() => server.close())
    const site = await deploy(t, { env: { SSL_CERT_FILE: tls.caFile } })

    assert.equal((await site.fetch({ url: `https://127.0.0.1:${port}/` })).body, 'ok')
  })

  test('a name whose first address is silent is fetched from its second', async (t) => {
    const [names, service] = [await nameserver(), await webService(t)]
    t.after(names.stop)
    await silence(t, '127.0.0.2', service.port)
    const site = await deploy(t, { env: { SIDEFETCH_NAMESERVERS: names.address } })

    assert.equal((await site.fetch({ url: `http://www.127-0-0-2.127-0-0-1.storm.test:${service.port}/` })).body, 'ok')
  })

  test('a URL that was pasted with white space round it is fetched without', async (t) => {
    const service = await webService(t, ({ url }) => url)
    const site = await deploy(t)

    for (const space of [' ', '\r\n', '\u00a0', '\u200b', '\ufeff']) assert.equal((await site.fetch({ url: space + service.url('/page') + space })).body, '/page')
  })

  test('the connection of a GET with a body is never used again', async (t) => {
    const service = await rawService(t, (path, socket) => socket.write(ok(socket.isSpoilt ? 'out of step' : path), () => (socket.isSpoilt = path === '/search')))
    const site = await deploy(t)

    await site.fetch({ url: service.url('/search'), body: '{}' })

    assert.equal((await site.fetch({ url: service.url('/next') })).body, '/next')
  })
})
