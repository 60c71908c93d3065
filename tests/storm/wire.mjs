// HTTP/1.1 on bare sockets, which is cheaper than Node's server and lets a service lie.
import { once } from 'node:events'
import net from 'node:net'

/** Calls `onCall({ host, path, headers })` at each request's head, and discards its body. */
function readCalls(socket, onCall) {
  let [text, unread] = ['', 0]
  socket.on('data', (chunk) => {
    const skipped = Math.min(unread, chunk.length)
    unread -= skipped
    text += chunk.toString('latin1', skipped)
    const end = text.indexOf('\r\n\r\n')
    if (end < 0) return
    const [first, ...lines] = text.slice(0, end).split('\r\n')
    const headers = Object.fromEntries(lines.map((line) => line.split(/: (.*)/, 2)).map(([name, value]) => [name.toLowerCase(), value]))
    unread = Number(headers['content-length'] ?? 0) - (text.length - end - 4)
    text = ''
    onCall({ host: headers.host, path: first.split(' ')[1], headers })
  })
}

/** Serves `onCall(call, socket)` on a loopback `address`. Gives `{ origin, stop() }`. It never closes a kept connection. */
export async function listen(address, onCall) {
  const sockets = new Set()
  const server = net.createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.on('error', () => {}).on('close', () => sockets.delete(socket)))
    readCalls(socket, (call) => onCall(call, socket))
  })
  await once(server.listen({ host: address, port: 0, backlog: 4096 }), 'listening')
  return {
    origin: `http://${address}:${server.address().port}`,
    stop() {
      server.close()
      for (const socket of sockets) socket.destroy()
    },
  }
}

/** The text of an answer's head. */
export function head(status, headers) {
  return `HTTP/1.1 ${status} Storm\r\n${Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`).join('')}\r\n`
}
