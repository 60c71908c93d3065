import assert from 'node:assert/strict'
import { after, before, describe, test } from 'node:test'
import { certificates } from '../support/certificates.mjs'
import { deployment } from '../support/deployment.mjs'
import { freePort } from '../support/ports.mjs'
import { rabbitmq, USUAL_SCRIPT } from '../support/rabbitmq.mjs'
import { gate, webService } from '../support/service.mjs'
import { connect } from '../support/sockets.mjs'
import { times, until } from '../support/wait.mjs'
import { assertDoctorBlames, assertDoctorPasses, assertServes, echoService } from './support.mjs'

const BUILDS = [
  ["the system's RabbitMQ", USUAL_SCRIPT, /^[34]\./],
  ['RabbitMQ 4.2', process.env.RABBITMQ_4_SERVER, /^4\.2\./],
]

async function startWithTls(script) {
  const [tls, port] = [await certificates(), await freePort()]
  const config = [
    `listeners.ssl.1 = 127.0.0.1:${port}`,
    `ssl_options.cacertfile = ${tls.caFile}`,
    `ssl_options.certfile = ${tls.certFile}`,
    `ssl_options.keyfile = ${tls.keyFile}`,
    'ssl_options.verify = verify_none',
  ].join('\n')
  const overTls = { AMQP_URL: `amqps://guest:guest@127.0.0.1:${port}`, SSL_CERT_FILE: tls.caFile }
  return Object.assign(await rabbitmq({ script, config }), { overTls })
}

for (const [name, script, version] of BUILDS) {
  describe(name, () => {
    let server
    before(async () => {
      assert.ok(script, 'run this through bin/test, or set RABBITMQ_4_SERVER to the rabbitmq-server script of a 4.2 build')
      server = await startWithTls(script)
    })
    after(() => server?.close())
    const deploy = (t, options) => deployment(t, { amqpUrl: server.url, ...options })

    test('a request reaches a worker, and its hint a socket on a gateway', async (t) => {
      const [service, site] = [await echoService(t), await deploy(t, { gateways: 1 })]
      const socket = await connect(t, site.gateways[0])
      await socket.subscribe('page')

      const record = await site.fetch({ url: service.url('/a'), channel: 'page' })

      assert.equal(record.body, '/a')
      assert.equal((await socket.next('poll')).channel, 'page')
      assert.match((await site.broker.channel()).connection.serverProperties.version, version)
    })

    test('a message that is not a request goes to the queue of rejects', async (t) => {
      const site = await deploy(t)

      await site.broker.publish('not JSON')

      const rejected = await until('a rejected message', () => site.broker.take('rejected'))
      assert.ok(rejected.properties.headers['x-reason'])
    })

    test('a worker and a gateway work over amqps://', async (t) => {
      const site = await deploy(t, { gateways: 1, env: server.overTls })

      await assertServes(t, site)
      await assertDoctorPasses(site)
    })

    test('amqps:// refuses a certificate from an authority that is not trusted', async (t) => {
      const site = await deploy(t, { workers: 0 })
      const { caFile } = await certificates()

      await assertDoctorBlames(site, { ...server.overTls, SSL_CERT_FILE: caFile }, /AMQP_URL.*certificate/)
    })

    test("existing quorum queues are used as they are, and keep a killed worker's held and parked requests", async (t) => {
      const answer = gate()
      const service = await webService(t, (call) => answer.then(() => call.path))
      const site = await deploy(t, { workers: 0, env: { SIDEFETCH_CONCURRENCY: 20 } })
      const channel = await site.broker.channel()
      const quorum = { durable: true, arguments: { 'x-queue-type': 'quorum' } }
      const declareAll = () => Promise.all(site.broker.workQueues.map((queue) => channel.assertQueue(`${site.namespace}.${queue}`, quorum)))
      await declareAll()
      const first = await site.start('worker')
      const requests = times(100, (number) => ({ url: service.url(`/${number}`) }))

      const channels = await site.publish(requests)
      await until('requests to be parked', async () => (await first.metric('sidefetch_backups_total')) > 0 && (await first.metric('sidefetch_parked_total')) > 0)
      await first.kill()
      answer.open()
      await site.start('worker')

      await site.hinted(channels, 60)
      for (const [number, request] of requests.entries()) assert.equal((await site.record(request)).body, `/${number}`)
      // RabbitMQ refuses this if a queue has been replaced by one of another type.
      await declareAll()
    })

    test('`doctor` names a memory alarm', async (t) => {
      const site = await deploy(t, { workers: 0 })

      await server.ctl('set_vm_memory_high_watermark', '0.000001')
      t.after(() => server.ctl('set_vm_memory_high_watermark', '0.4'))

      await until('`doctor` to meet the alarm', () => assertDoctorBlames(site, {}, /AMQP_URL.*alarm/))
    })
  })
}
