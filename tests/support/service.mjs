// Scriptable web services on loopback.
import { once } from 'node:events'
import http from 'node:http'
import http2 from 'node:http2'
import https from 'node:https'
import { freePort } from './ports.mjs'

/** Sends a reply `{ status, headers, body, json }`. A string or Buffer is the body of a 200. */
export function send(response, reply) {
  const { status = 200, headers, json, body = json === undefined ? '' : JSON.stringify(json) } =
    typeof reply === 'string' || Buffer.isBuffer(reply) ? { body: reply } : reply
  const type = json === undefined ? {} : { 'content-type': 'application/json' }
  response.writeHead(status, { ...type, ...headers }).end(body)
}

/** A handler's way never to answer. */
export const hang = () => undefined

/** Resolves to `reply` after `seconds`, as a slow service would. */
export function slowly(seconds, reply) {
  return new Promise((resolve) => setTimeout(resolve, seconds * 1000, reply).unref())
}

/** A promise with an `open(value)` method, so that the test decides when a handler answers. */
export function gate() {
  let open
  const promise = new Promise((resolve) => (open = resolve))
  return Object.assign(promise, { open })
}

function createServer({ tls, h2 }) {
  if (h2) return http2.createSecureServer({ key: tls.key, cert: tls.cert })
  const server = tls ? https.createServer({ key: tls.key, cert: tls.cert }) : http.createServer()
  server.keepAliveTimeout = 120_000
  return server
}

/**
 * Starts a service that lasts until the test `t` ends (with `t` null, until `stop()`).
 *
 * `handler(call, response)` returns or resolves to a reply for `send`; or returns nothing, and uses `response` itself.
 * A call is `{ method, url, path, headers, body, httpVersion, at, number }`, numbered from 1.
 * Options: `host` (any 127.0.0.x), `tls` (from `certificates`) and `h2`.
 * Gives `{ origin, authority, port, url(path), calls, callsTo(path), connections, active, mostActive, stop(), start() }`.
 */
export async function webService(t, handler = () => 'ok', { host = '127.0.0.1', ...options } = {}) {
  const port = await freePort()
  const origin = `${options.tls ? 'https' : 'http'}://${host}:${port}`
  const server = createServer(options)
  const sockets = new Set()
  const service = {
    server,
    origin,
    port,
    authority: `${host}:${port}`,
    calls: [],
    connections: 0,
    active: 0,
    mostActive: 0,
    url: (path = '/') => origin + path,
    callsTo: (path) => service.calls.filter((call) => call.path === path),
    start: () => once(server.listen({ port, host, backlog: 4096 }), 'listening'),
    stop() {
      server.close()
      for (const socket of sockets) socket.destroy()
    },
  }
  server.on('connection', (socket) => {
    service.connections++
    sockets.add(socket.on('close', () => sockets.delete(socket)))
  })
  server.on('request', (request, response) => {
    const { method, url, headers, httpVersion } = request
    const chunks = []
    service.mostActive = Math.max(service.mostActive, ++service.active)
    response.on('close', () => service.active--)
    request.on('data', (chunk) => chunks.push(chunk))
    request.on('end', async () => {
      const body = Buffer.concat(chunks).toString()
      const call = { method, url, path: url.split('?')[0], headers, body, httpVersion, at: Date.now(), number: service.calls.length + 1 }
      service.calls.push(call)
      const reply = await handler(call, response)
      if (reply !== undefined) send(response, reply)
    })
  })
  await service.start()
  t?.after(service.stop)
  // A clean-up hook that throws skips the later ones, and the test file must still end.
  if (t) server.unref()
  return service
}
