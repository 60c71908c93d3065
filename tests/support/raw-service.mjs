// A service that writes its own bytes.
import { once } from 'node:events'
import net from 'node:net'

/** A 200 with `body`, and `more` lines in its head. */
export const ok = (body, more = '') => `HTTP/1.1 200 OK\r\n${more}content-length: ${body.length}\r\n\r\n${body}`

/** `answer(path, socket, text)` is called for each request. */
export async function rawService(t, answer) {
  const sockets = []
  const server = net.createServer((socket) => {
    sockets.push(socket)
    socket.on('error', () => {}).on('data', (request) => answer(String(request).split(' ')[1], socket, String(request)))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  return { sockets, url: (path) => `http://127.0.0.1:${server.address().port}${path}` }
}
