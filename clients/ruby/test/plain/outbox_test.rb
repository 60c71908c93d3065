# frozen_string_literal: true

require "test_helper"
require "sidefetch"

class OutboxTest < Minitest::Test
  Outbox = Sidefetch::Transports::Outbox

  def test_the_outbox_is_bounded_in_count_and_in_bytes
    { "a" => Outbox::MAX_MESSAGES, "a" * (Outbox::MAX_BYTES / 4) => 4 }.each do |body, room|
      outbox = Outbox.new
      message = Outbox::Message.new(:request, body, 0)

      assert_equal(room, (room + 5).times.count { outbox.add(message) })
      outbox.remove(1)

      assert outbox.add(message)
    end
  end
end
