# frozen_string_literal: true

require "test_helper"
require "bunny"
require "sidefetch"

# Needs RabbitMQ and memcached, and no daemon.
class PublishingTest < Minitest::Test
  def setup
    @bunny = Bunny.new(Sidefetch.config.amqp_url).start
    @channel = @bunny.create_channel
    @namespace = "test#{SecureRandom.hex(6)}"
  end

  def teardown
    @channel.queue_delete("#{@namespace}.requests")
    [@namespace, "#{@namespace}.hints"].each { |name| @channel.exchange_delete(name) }
    @bunny.close
  end

  def test_a_request_waits_for_the_first_worker_and_expires_with_its_timeout
    properties, body = publish_and_take

    assert_equal %w[asked_at channel timeout url], JSON.parse(body).keys.sort
    assert_includes 20_000..30_000, Integer(properties[:expiration])
  end

  def test_an_existing_quorum_queue_is_used
    @channel.queue("#{@namespace}.requests", durable: true, arguments: { "x-queue-type" => "quorum" })

    assert_includes publish_and_take.last, "example.com"
  end

  private

  def publish_and_take
    with_config(namespace: @namespace) do
      Sidefetch.get("https://example.com/", timeout: 30)

      assert Sidefetch.flush(20)
    end
    @channel.basic_get("#{@namespace}.requests", manual_ack: true).drop(1)
  end
end
