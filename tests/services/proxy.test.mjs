import assert from 'node:assert/strict'
import net from 'node:net'
import { pipeline } from 'node:stream'
import { test } from 'node:test'
import { certificates } from '../support/certificates.mjs'
import { describeInBothModes } from '../support/modes.mjs'
import { webService } from '../support/service.mjs'

describeInBothModes('the egress proxy', (deploy) => {
  test('SIDEFETCH_PROXY carries HTTP, and tunnels HTTPS', async (t) => {
    const tls = await certificates()
    const [plain, secure] = [await webService(t), await webService(t, () => 'through the tunnel', { tls })]
    const proxy = await webService(t, () => 'from the proxy')
    const tunnels = []
    proxy.server.on('connect', (request, socket) => {
      tunnels.push(request.url)
      socket.write('HTTP/1.1 200 OK\r\n\r\n')
      pipeline(socket, net.connect(secure.port, '127.0.0.1'), socket, () => {})
    })
    const site = await deploy(t, { env: { SIDEFETCH_PROXY: proxy.origin, SSL_CERT_FILE: tls.caFile } })

    assert.equal((await site.fetch({ url: plain.url('/a?b=c') })).body, 'from the proxy')
    assert.equal((await site.fetch({ url: secure.url() })).body, 'through the tunnel')

    assert.deepEqual(proxy.calls.map(({ url }) => url), [plain.url('/a?b=c')])
    assert.deepEqual(tunnels, [secure.authority])
    assert.equal(plain.connections, 0)
  })

  test('a private address is not handed to the proxy', async (t) => {
    const [service, proxy] = [await webService(t), await webService(t)]
    const site = await deploy(t, { env: { SIDEFETCH_PROXY: proxy.origin, SIDEFETCH_ALLOW_NETWORKS: undefined } })

    for (const url of [service.url(), `http://localhost:${service.port}/`]) assert.equal((await site.fetch({ url })).error, 'blocked', url)
    assert.equal(proxy.calls.length + service.calls.length, 0)
  })

  test('proxy variables in the environment are ignored', async (t) => {
    const [service, proxy] = [await webService(t, () => 'direct'), await webService(t)]
    const env = Object.fromEntries(['HTTP_PROXY', 'http_proxy', 'ALL_PROXY'].map((name) => [name, proxy.origin]))
    const site = await deploy(t, { env })

    assert.equal((await site.fetch({ url: service.url() })).body, 'direct')
    assert.equal(proxy.connections, 0)
  })
})
