// The two ends that a worker talks to: web services, and a Pusher HTTP API.
// Unlike the tests' servers these keep and check nothing, since they share the cores with what is measured.
import { once } from 'node:events'
import http from 'node:http'
import http2 from 'node:http2'
import https from 'node:https'
import { gzipSync } from 'node:zlib'

export const HOSTS = 20

/** The loopback address of the host numbered `index`, from 127.0.0.1 on. */
export const hostAddress = (index) => `127.0.${Math.floor(index / 250)}.${(index % 250) + 1}`

/** JSON of about `size` bytes that compresses as an API's listing does. Each item also gets the fields in `shared`. */
export function listing(size, shared) {
  let seed = 1
  const next = () => (seed = (seed * 48271) % 2147483647)
  const items = []
  for (let length = 12; length < size; length += items.at(-1).length + 1) {
    const item = { id: next(), sku: next().toString(36), title: `Item "${next() % 1000}"`, price: (next() % 99999) / 100, in_stock: next() % 2 === 0 }
    items.push(JSON.stringify({ ...item, ...shared }))
  }
  return Buffer.from(`{"items":[${items}]}`)
}

function createServer(handler, { tls, h2 }) {
  // One curve, so that a handshake costs the same whichever curves a client lists.
  const secure = tls && { key: tls.key, cert: tls.cert, ecdhCurve: 'X25519' }
  if (h2) return http2.createSecureServer(secure, handler)
  return Object.assign(tls ? https.createServer(secure, handler) : http.createServer(handler), { keepAliveTimeout: 120_000 })
}

/** Serves `handler` on `hosts` addresses: `{ origins, connections, close() }`. With `byName`, all are ports of localhost. */
export async function serve(handler, { hosts = 1, byName = false, ...protocol } = {}) {
  const [servers, sockets] = [[], new Set()]
  const service = {
    origins: [],
    connections: 0,
    close() {
      for (const server of servers) server.close()
      for (const socket of sockets) socket.destroy()
    },
  }
  for (let index = 0; index < hosts; index++) {
    const host = hostAddress(byName ? 0 : index)
    const server = createServer(handler, protocol).on('connection', (socket) => {
      service.connections++
      sockets.add(socket.on('close', () => sockets.delete(socket)))
    })
    await once(server.listen({ port: 0, host, backlog: 16384 }), 'listening')
    servers.push(server)
    service.origins.push(`${protocol.tls ? 'https' : 'http'}://${byName ? 'localhost' : host}:${server.address().port}`)
  }
  return service
}

/** Answers `/DELAY_MS/SIZE/anything` with a listing. Counts its `calls`, and the most that were `waiting` at once. */
export async function upstream({ gzip = false, shared, ...options }) {
  const bodies = new Map()
  const headers = { 'content-type': 'application/json', ...(gzip && { 'content-encoding': 'gzip' }) }
  let waiting = 0
  const service = await serve((request, response) => {
    const [, delay, size] = request.url.split('/', 3).map(Number)
    if (!bodies.has(size)) bodies.set(size, gzip ? gzipSync(listing(size, shared)) : listing(size, shared))
    const body = bodies.get(size)
    const answer = () => response.writeHead(200, { ...headers, 'content-length': body.length }).end(body)
    service.calls++
    if (!delay) return answer()
    service.mostWaiting = Math.max(service.mostWaiting, ++waiting)
    setTimeout(() => {
      waiting--
      answer()
    }, delay).unref()
  }, options)
  return Object.assign(service, { calls: 0, mostWaiting: 0 })
}

/** Takes Pusher triggers at `.url`, and calls `onChannel` with each channel that they name. */
export async function pusherApi(onChannel) {
  const service = await serve((request, response) => {
    const chunks = []
    request.on('data', (chunk) => chunks.push(chunk)).on('end', () => {
      const trigger = JSON.parse(Buffer.concat(chunks))
      for (const event of trigger.batch ?? [trigger]) {
        for (const channel of event.channels ?? [event.channel]) onChannel(channel)
      }
      response.writeHead(200, { 'content-type': 'application/json', 'content-length': 2 }).end('{}')
    })
  })
  return Object.assign(service, { url: `${service.origins[0].replace('://', '://key:secret@')}/apps/1` })
}
