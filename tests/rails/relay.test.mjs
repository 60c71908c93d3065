// Hints and the dashboard on the app's own origin.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import net from 'node:net'
import { after, before, test } from 'node:test'
import WebSocket from 'ws'
import { blockWebSockets, launchBrowser } from '../support/browser.mjs'
import { certificates } from '../support/certificates.mjs'
import { deployment } from '../support/deployment.mjs'
import { freePort } from '../support/ports.mjs'
import { gate, hang, slowly, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'
import { smallApp } from './small-app.mjs'
import { visitor } from './support.mjs'

const cleanUps = []
let browser, app
before(async () => ([browser, app] = await Promise.all([launchBrowser(), smallApp({ after: (cleanUp) => cleanUps.push(cleanUp) })])))
after(() => Promise.all([browser.close(), ...cleanUps.map((cleanUp) => cleanUp())]))

const slowService = (t) => webService(t, (call) => slowly(0.3, call.path))

/** A visitor whose `hosts` lists every host that it has called. */
async function watchedVisitor(t) {
  const page = Object.assign(await visitor(t, browser), { hosts: new Set() })
  for (const event of ['request', 'websocket']) page.on(event, (call) => page.hosts.add(new URL(call.url()).host))
  return page
}

async function subscribed(t, url, channel, options) {
  const socket = Object.assign(new WebSocket(`${url.replace('http', 'ws')}/sidefetch/app/sidefetch?protocol=7`, options), { heard: '' })
  t.after(() => socket.terminate())
  socket.on('message', (frame) => (socket.heard += frame))
  await once(socket, 'open')
  socket.send(JSON.stringify({ event: 'pusher:subscribe', data: { channel } }))
  await until('the subscription', () => socket.heard.includes('subscription_succeeded'))
  return socket
}

/** Resolves to a long poll's connection once the relay has begun its answer. */
async function longPoll(t, url) {
  const socket = Object.assign(net.connect(new URL(url).port, '127.0.0.1'), { heard: '' })
  t.after(() => socket.destroy())
  socket.on('data', (bytes) => (socket.heard += bytes)).write('GET /sidefetch/poll/sidefetch/page HTTP/1.1\r\nhost: a\r\n\r\n')
  await until('the first bytes', () => socket.heard === 'HTTP/1.1 ')
  return socket
}

/** Sends `text` to the app, and resolves to all that comes back before the connection is closed. */
async function exchange(url, text) {
  const socket = net.connect(new URL(url).port, '127.0.0.1', () => socket.write(text))
  return Buffer.concat(await socket.toArray()).toString()
}

for (const [way, prepare] of [['a WebSocket', () => {}], ['a long poll', blockWebSockets]]) {
  test(`a hole fills by ${way} on the app's own origin`, async (t) => {
    const [page, service] = await Promise.all([watchedVisitor(t), slowService(t)])
    await prepare(page)
    await page.goto(app.hole(service.url('/filled')))
    await page.getByText('/filled').waitFor()
    assert.deepEqual([[...page.hosts], page.problems], [[new URL(app.url).host], []])
  })
}

test('ten times as many pages as Puma has threads wait at once, and each is hinted', async (t) => {
  const answer = gate()
  const service = await webService(t, () => answer)
  const results = await Promise.all(times(50, () => app.result(service.url('/'))))
  assert.equal(results[0].connection.url, `${app.url}/sidefetch`)
  const sockets = await Promise.all(results.slice(25).map(({ channel }) => subscribed(t, app.url, channel)))
  const polls = results.slice(0, 25).map(async ({ channel }) => (await fetch(`${app.url}/sidefetch/poll/sidefetch/${channel}`)).json())
  assert.equal((await fetch(`${app.url}/plain`)).status, 200)

  answer.open('done')
  await until('every hint', () => sockets.every(({ heard }) => heard.includes('"poll"')))
  assert.ok((await Promise.all(polls)).every(({ poll }) => poll))
})

test("nothing but this app's socket and long poll is relayed", async () => {
  const paths = ['app/other?protocol=7', 'app/sidefetch', 'poll/other/a', 'poll/sidefetch/../../metrics', 'poll/sidefetch/..%2F..%2Fmetrics', 'poll/sidefetch/a%0D%0Ab', 'poll/sidefetch/%FF', 'poll/sidefetch/a?after=/']
  for (const path of paths) {
    assert.match(await exchange(app.url, `GET /sidefetch/${path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n`), /^HTTP\/1.1 400[^]*takes a long poll/, path)
  }
})

test('a gateway gets no cookie, and no bytes from a browser whose socket it refused', async (t) => {
  let received = ''
  const refusal = gate()
  const gateway = net.createServer((socket) => socket.on('error', () => {}).on('data', (bytes) => (received += bytes)).once('data', () => refusal.open(socket)))
  await once(gateway.listen(0, '127.0.0.1').unref(), 'listening')
  const other = await smallApp(t, { SIDEFETCH_URL: `http://127.0.0.1:${gateway.address().port}/base`, SIDEFETCH_SECRET: 'secret' })
  const client = net.connect(new URL(other.url).port, '127.0.0.1').on('error', () => {})
  client.write(`GET /sidefetch/app/sidefetch?protocol=7 HTTP/1.1\r\nhost: a\r\ncookie: canary\r\nupgrade: websocket\r\nsec-websocket-key: ${'A'.repeat(22)}==\r\n\r\n`)
  const socket = await refusal
  client.write('GET /canary HTTP/1.1\r\n\r\n')
  await once(socket, 'close')
  assert.match(received, /^GET \/base\/app\/sidefetch\?protocol=7 /)
  assert.doesNotMatch(received, /canary/)
})

test('hints pass through a Puma that speaks TLS itself', async (t) => {
  const [{ certFile, keyFile }, site, port] = await Promise.all([certificates(), deployment(t, { embedded: true, hints: 'gateway' }), freePort()])
  await smallApp(t, { ALSO_BIND: `ssl://127.0.0.1:${port}?cert=${certFile}&key=${keyFile}`, SIDEFETCH_URL: site.url, SIDEFETCH_SECRET: site.secret })
  const socket = await subscribed(t, `https://127.0.0.1:${port}`, 'page', { rejectUnauthorized: false })
  await site.api('/v1/hint', { channel: 'page' })
  await until('the hint', () => socket.heard.includes('"poll"'))
})

test('while the gateway is away, a socket is held until it can connect, and a long poll until it can be told', async (t) => {
  const site = await deployment(t, { embedded: true, hints: 'gateway' })
  const other = await smallApp(t, { SIDEFETCH_URL: site.url, SIDEFETCH_SECRET: site.secret })
  await site.gateways[0].kill()
  // The long poll goes first, so that the relay dials for it at once and finds the gateway away.
  const poll = await longPoll(t, other.url)
  await until('the relay to take the long poll', () => poll.heard.startsWith('HTTP/1.1 '))
  const opening = subscribed(t, other.url, 'page')
  await fetch(`${other.url}/plain`)
  await site.start('serve', { port: site.gateways[0].port })
  assert.match((await opening).heard, /connection_established/)
  await until('the end of the long poll', () => poll.closed)
  assert.match(poll.heard, /^HTTP\/1.1 503 /)
})

test("a long poll's answer begins at once, so that no browser silently repeats it, and is a 503 if the daemon dies", async (t) => {
  const other = await smallApp(t)
  await subscribed(t, other.url, 'page')
  const poll = await longPoll(t, other.url)
  // The relay dials in order, so the long poll has reached the daemon once a later socket has.
  await subscribed(t, other.url, 'page')
  process.kill((await other.daemon()).pid, 'SIGKILL')
  await until('the end of the answer', () => poll.closed)
  assert.match(poll.heard, /^HTTP\/1.1 503 [^]*\r\n\r\n$/)
})

test('a page that long-polls fills after Puma restarts and its daemon forgets the call', async (t) => {
  const service = await webService(t, () => (service.calls.length === 1 ? hang() : 'asked again'))
  const [other, page] = await Promise.all([smallApp(t, { SIDEFETCH_DATA: '', SIDEFETCH_DRAIN: '1s' }), visitor(t, browser)])
  await blockWebSockets(page)
  await page.goto(other.hole(service.url('/')))
  const figures = async () => (await fetch(`${other.url}/admin/sidefetch/dashboard/data`, { headers: { cookie: 'role=admin' } })).text()
  await until('the daemon holds the call and the long poll', async () => service.calls.length && /"sockets":1\b/.test(await figures()))
  process.kill(other.pid, 'SIGUSR2')
  await page.getByText('asked again').waitFor({ timeout: 45_000 })
})

test('with SIDEFETCH_PUBLIC_URL, browsers go to the daemon themselves', async (t) => {
  const listen = `127.0.0.1:${await freePort()}`
  const [other, page, service] = await Promise.all([smallApp(t, { SIDEFETCH_LISTEN: listen, SIDEFETCH_PUBLIC_URL: `http://${listen}` }), watchedVisitor(t), slowService(t)])
  await page.goto(other.hole(service.url('/filled')))
  await page.getByText('/filled').waitFor()
  assert.ok(page.hosts.has(listen))
})

test("the dashboard is behind the app's own login", async (t) => {
  for (const path of ['', '/dashboard', '/dashboard/data']) assert.equal((await fetch(`${app.url}/admin/sidefetch${path}`)).status, 404)
  for (const path of ['/metrics', '/assets/..%2Fmetrics.css']) assert.equal((await fetch(`${app.url}/admin/sidefetch${path}`, { headers: { cookie: 'role=admin' } })).status, 404)

  const page = await visitor(t, browser)
  const failures = []
  page.on('response', (response) => response.status() >= 400 && failures.push(response.url()))
  await page.context().addCookies([{ name: 'role', value: 'admin', url: app.url }])
  const [data] = await Promise.all([page.waitForResponse(/\/dashboard\/data$/), page.goto(`${app.url}/admin/sidefetch`)])
  assert.equal((await data.json()).processes.length, 1)
  assert.deepEqual([failures, page.problems], [[], []])
})
