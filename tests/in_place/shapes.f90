! The shapes of shapes.c that Fortran's arrays and intrinsics compile differently.
! Usage: shapes SHAPE
program shapes
  implicit none
  real(8), allocatable :: a(:, :), b(:, :), spare(:, :), scratch(:)
  integer, allocatable :: indices(:, :)
  character(len=32) :: name
  integer, volatile :: hidden_size = 512
  real(8) :: carried = 0
  integer :: n, step, i, j

  n = hidden_size
  allocate (a(n, n), b(n, n), indices(n, n), scratch(n))
  call fill()
  call get_command_argument(1, name)
  do step = 1, 10
    select case (name)
    case ('three-dimensions')
      call diffuse(n/8, a, b)
    case ('swapping')
      b(2:n - 1, 2:n - 1) = 0.25d0*(a(:n - 2, 2:n - 1) + a(3:, 2:n - 1) + a(2:n - 1, :n - 2) + a(2:n - 1, 3:))
      call move_alloc(a, spare)
      call move_alloc(b, a)
      call move_alloc(spare, b)
    case ('column-walk')
      do i = 1, n
        b(i, :n/4) = b(i, :n/4) + a(i, :n/4)
      end do
    case ('triangle')
      do j = step + 1, n
        a(step + 1:, j) = a(step + 1:, j) - a(step, j)/n*a(step + 1:, step)
      end do
    case ('pivot-row')
      do j = 1, n
        a(:, j) = min(a(:, j), a(:, 41*step) + a(41*step, j))
      end do
    case ('gather')
      do j = 1, n/2
        b(:, j) = b(:, j) + a(indices(:, j), j)
      end do
    case ('scratch-array')
      do j = 1, n/2
        scratch = a(:, j) - b(:, j)
        b(:, j) = b(:, j) + 0.25d0*scratch(n:1:-1)
      end do
    case ('carried-sum')
      do j = 1, n/2
        b(:, j) = b(:, j) + a(:, j)
        carried = carried + sum(b(:, j))
      end do
    case ('carried-maximum')
      do j = 1, n/2
        b(:, j) = b(:, j) + a(:, j)
        carried = max(carried, maxval(b(:, j)))
      end do
    case ('calls-and-branches')
      do j = 1, n/8
        where (a(:, j) > 0.3d0) b(:, j) = b(:, j) + exp(-a(:, j))
      end do
    case default
      error stop 'no such shape'
    end select
  end do
  print *, sum(a), sum(b), carried
contains
  ! One chain of dependence, so that only the shape itself can run in place.
  subroutine fill()
    integer(8) :: random
    integer :: row, column
    random = 1
    do column = 1, n
      do row = 1, n
        random = iand(ieor(random, ishft(random, -13))*48271 + 7, 2147483647_8)
        a(row, column) = real(random, 8)/2147483648d0
        b(row, column) = 1 - a(row, column)
        indices(row, column) = 1 + int(a(row, column)*n)
      end do
    end do
  end subroutine

  subroutine diffuse(m, from, to)
    integer, intent(in) :: m
    real(8), intent(in) :: from(m, m, m)
    real(8), intent(inout) :: to(m, m, m)
    integer :: x, y, z
    do concurrent(z=2:m - 1, y=2:m - 1, x=2:m - 1)
      to(x, y, z) = to(x, y, z) + from(x - 1, y, z) + from(x + 1, y, z) + from(x, y - 1, z) &
                    + from(x, y + 1, z) + from(x, y, z - 1) + from(x, y, z + 1)
    end do
  end subroutine
end program
