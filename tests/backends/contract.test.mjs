// Runs the back ends' contract, which is written in Rust, against real servers.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { memcached } from '../support/memcached.mjs'
import { root, run } from '../support/processes.mjs'
import { sharedAmqpUrl } from '../support/rabbitmq.mjs'
import { redisFor } from './support.mjs'

async function assertPasses(name, env) {
  const command = ['cargo', 'test', '--lib', '--', '--ignored', '--exact', `backend::contract::${name}`]
  const { log } = await run(command, { cwd: root, env: { ...process.env, ...env }, seconds: 280 })
  assert.match(log, /test result: ok\. 1 passed/)
}

test("RabbitMQ and memcached keep the back ends' contract", async (t) => {
  const store = await memcached()
  t.after(store.stop)
  await assertPasses('rabbitmq_and_memcached_keep_the_contract', { AMQP_URL: await sharedAmqpUrl(), MEMCACHE_SERVERS: store.address })
})

test("Redis keeps the back ends' contract, alone and as RabbitMQ's store", async (t) => {
  const env = { AMQP_URL: await sharedAmqpUrl(), SIDEFETCH_REDIS_URL: (await redisFor(t)).url }
  await assertPasses('redis_keeps_the_contract', env)
  await assertPasses('rabbitmq_and_redis_keep_the_contract', env)
})
